"""Exports published models at one size, and runs the files at three others. CASE is a name or a pattern.

penlight run -m tests.libraries.exports [CASE...]

At each size a file agrees with the eager model, or refuses to run; the export itself may be refused too.
A file that answers wrongly, or any other error, fails the command.
"""

import fnmatch
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import onnxruntime
import timm
import torch
import transformers

from penlight._graph.guards import CaptureError
from tests.libraries.architectures import difference
from tests.libraries.tiny import main_output

TOLERANCE = 1e-3  # of the largest value
REFUSALS = "exported only for", "Guard failed", "Got invalid dimensions for input"


def text(batch, length):
    mask = torch.ones(batch, length, dtype=torch.long)
    mask[1:, length // 2 + 1 :] = 0
    return {"input_ids": torch.randint(5, 1000, (batch, length)), "attention_mask": mask}


def translation(batch, length, written):
    return text(batch, length) | {"decoder_input_ids": torch.randint(5, 1000, (batch, written))}


def image(batch, height, width):
    return {"pixel_values": torch.randn(batch, 3, height, width)}


def sound(batch, length):
    return {"input_values": torch.randn(batch, length)}


def speech(batch, written):
    return {
        "input_features": torch.randn(batch, 80, 3000),
        "decoder_input_ids": torch.randint(5, 1000, (batch, written)),
    }


def published(task, name):
    return getattr(transformers, f"AutoModel{task}").from_pretrained(name, dtype=torch.float32)


def untrained(name, **sizes):
    config = transformers.AutoConfig.for_model(name, **sizes)
    return transformers.AutoModelForImageClassification.from_config(config)


TEXTS = text, (2, 7), (1, 1), (3, 33), (1, 100)
IMAGES = image, (2, 224, 224), (1, 224, 224), (3, 96, 131), (1, 256, 320)
WINDOWS = image, (2, 224, 224), (1, 224, 448), (3, 230, 251), (1, 256, 320)
# The model, what makes its inputs, the example's sizes and the other sizes.
CASES = {
    "minilm": (partial(published, "", "sentence-transformers/all-MiniLM-L6-v2"), *TEXTS),
    "distilbert": (partial(published, "ForMaskedLM", "distilbert/distilbert-base-uncased"), *TEXTS),
    "distilgpt2": (partial(published, "ForCausalLM", "distilbert/distilgpt2"), *TEXTS),
    "smollm2": (partial(published, "ForCausalLM", "HuggingFaceTB/SmolLM2-135M-Instruct"), *TEXTS),
    "t5": (
        partial(published, "ForSeq2SeqLM", "google-t5/t5-small"),
        *(translation, (2, 7, 4), (1, 1, 1), (3, 33, 9), (1, 12, 40)),
    ),
    "resnet18": (partial(timm.create_model, "resnet18.a1_in1k", pretrained=True), *IMAGES),
    "resnet50": (partial(published, "ForImageClassification", "microsoft/resnet-50"), *IMAGES),
    "vit": (  # it takes one size of image
        partial(published, "ForImageClassification", "google/vit-base-patch16-224"),
        *(image, *((batch, 224, 224) for batch in (2, 1, 3, 4))),
    ),
    "detr": (partial(published, "ForObjectDetection", "facebook/detr-resnet-50"), *IMAGES),
    "whisper": (
        partial(published, "ForSpeechSeq2Seq", "openai/whisper-tiny"),
        *(speech, (2, 4), (1, 1), (3, 9), (1, 40)),
    ),
    "wav2vec2": (
        partial(published, "ForCTC", "facebook/wav2vec2-base-960h"),
        *(sound, (2, 8000), (1, 400), (3, 5001), (1, 32000)),
    ),
    # These pad or resize only some images. The last two are small, with random weights.
    "swin-tiny": (
        partial(published, "ForImageClassification", "microsoft/swin-tiny-patch4-window7-224"),
        *WINDOWS,
    ),
    "swin": (partial(untrained, "swin", embed_dim=12, depths=[2, 2], num_heads=[1, 2]), *WINDOWS),
    "mobilevit": (
        partial(
            untrained, "mobilevit", hidden_sizes=[16] * 3, neck_hidden_sizes=[8] * 7, initializer_range=0.2
        ),
        *(image, (2, 256, 256), (1, 256, 256), (3, 96, 131), (1, 128, 320)),
    ),
}


class Flat(torch.nn.Module):
    """Takes the inputs in order, and gives the main output."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, inputs):
        if not isinstance(self.model, transformers.PreTrainedModel):
            return self.model(*inputs)
        options = {"use_cache": False} if self.model.can_generate() else {}
        return main_output(self.model(**dict(zip(self.names, inputs)), **options))


def as_onnx(model, example, axes, folder):
    torch.onnx.export(model, (example,), folder / "model.onnx", dynamic_shapes=(axes,))
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(folder / "model.onnx", options)
    names = [port.name for port in session.get_inputs()]
    return lambda inputs: session.run(None, {name: x.numpy() for name, x in zip(names, inputs)})[0]


def as_pt2(model, example, axes, folder):
    torch.export.save(torch.export.export(model, (example,), dynamic_shapes=(axes,)), folder / "model.pt2")
    module = torch.export.load(folder / "model.pt2").module()
    return lambda inputs: module(inputs).numpy()


def outcomes(route, model, example, axes, trials):
    """A word and its details, for each trial."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            run = route(model, example, axes, Path(folder))
        except (CaptureError, torch.onnx.OnnxExporterError) as error:
            yield from [("refused", f"the export: {error}")] * len(trials)
            return
        for inputs, expected in trials:
            try:
                error = difference(run(inputs), expected)
            except Exception as failure:
                if not any(text in str(failure) for text in REFUSALS):
                    raise
                yield "refused", str(failure)
            else:
                yield "agrees" if error <= TOLERANCE else "WRONG", f"{error:.1e}"


@torch.no_grad()
def check(case):
    """The route, the outcome and its details, for each size of each route."""
    build, draw, *sizes = CASES[case]
    torch.manual_seed(0)
    model = Flat(build(), list(draw(*sizes[0]))).eval()
    example, *others = drawn = [tuple(draw(*each).values()) for each in sizes]
    axes = tuple(
        [torch.export.Dim.AUTO if len(set(seen)) > 1 else None for seen in zip(*(x.shape for x in alike))]
        for alike in zip(*drawn)
    )
    trials = [(inputs, model(inputs).numpy()) for inputs in others]
    for name, route in {"onnx": as_onnx, "pt2": as_pt2}.items():
        try:
            for outcome in outcomes(route, model, example, axes, trials):
                yield name, *outcome
        except Exception:
            yield name, "FAILED", traceback.format_exc()


def main(*patterns):
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    counts = Counter()
    for case in [
        case for pattern in patterns or ["*"] for case in fnmatch.filter(CASES, pattern) or [pattern]
    ]:
        for route, outcome, details in check(case):
            counts[route, outcome] += 1
            print(f"{case:12}{route:6}{outcome:9}{details}", flush=True)
    print(", ".join(f"{route} {outcome}: {count}" for (route, outcome), count in sorted(counts.items())))
    return int(any(outcome in ("WRONG", "FAILED") for _, outcome in counts))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
