"""Exports a small text classifier to ONNX, and checks it in ONNX Runtime at other sizes.

pip install ".[onnx]" onnxruntime
python -m penlight run examples/export_onnx.py [FILE]
"""

import argparse

import onnxruntime
import torch
from torch import Tensor, nn
from torch.export import Dim

VOCABULARY = 1000
LONGEST = 128
PADDING = 0


class Classifier(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.words = nn.Embedding(VOCABULARY, width, padding_idx=PADDING)
        self.places = nn.Embedding(LONGEST, width)
        self.encoder = nn.TransformerEncoderLayer(width, 4, 4 * width, batch_first=True)
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: Tensor) -> Tensor:
        unused = tokens == PADDING
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1]))
        x = self.encoder(x, src_key_padding_mask=unused).masked_fill(unused[..., None], 0)
        return self.head(x.sum(1) / (~unused).sum(1, keepdim=True))


def sentences(count: int, length: int) -> Tensor:
    tokens = torch.randint(1, VOCABULARY, (count, length))
    tokens[0, length // 2 + 1 :] = PADDING
    return tokens


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", nargs="?", default="classifier.onnx")
    path = parser.parse_args().file

    torch.manual_seed(0)
    model = Classifier(64, 5).eval()
    axes = {"tokens": {0: Dim("batch"), 1: Dim("length", max=LONGEST)}}
    torch.onnx.export(model, (sentences(2, 10),), path, output_names=["scores"], dynamic_shapes=axes)

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    for port in (*session.get_inputs(), *session.get_outputs()):
        print(f"{port.name}: {port.type} {port.shape}")
    for count, length in [(1, 3), (16, LONGEST)]:
        tokens = sentences(count, length)
        (scores,) = session.run(None, {"tokens": tokens.numpy()})
        with torch.no_grad():
            difference = (torch.from_numpy(scores) - model(tokens)).abs().max()
        print(f"{count} x {length} tokens: largest difference {difference:.1e}")


if __name__ == "__main__":
    main()
