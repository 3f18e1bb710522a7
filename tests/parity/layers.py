"""Checks that one library builds the same layers from a seed as the other, and runs its pickles.

python layers.py write|read FILE
"""

import sys

import torch
from torch import nn

SIGNAL, IMAGE, VOLUME = (2, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)


def layers():
    """Each layer, with the shapes of its inputs."""
    for kind in (nn.ReLU, nn.ReLU6, nn.ELU, nn.CELU, nn.SELU, nn.SiLU, nn.Mish, nn.GELU, nn.GLU, nn.PReLU):
        yield kind(), SIGNAL
    for kind in (nn.Hardtanh, nn.Hardswish, nn.LeakyReLU, nn.RReLU, nn.Softplus, nn.Softshrink, nn.Dropout):
        yield kind(), SIGNAL
    for rank, shape in enumerate((SIGNAL, IMAGE, VOLUME), 1):
        for name, *arguments in [
            ("Conv", 4, 2, 3, 2, 1, 1, 2, False, "reflect"),
            ("Conv", 4, 2, 3, 1, "same"),
            ("ConvTranspose", 4, 2, 3, 2, 1, 1),
            ("BatchNorm", 4),
            ("InstanceNorm", 4, 1e-3, 0.2, True),
            ("MaxPool", 3, 2, 1),
            ("AvgPool", 2),
            ("LPPool", 2, 2),
            ("AdaptiveAvgPool", 3),
            ("AdaptiveMaxPool", 3),
            ("ZeroPad", 1),
            ("ConstantPad", 1, 2.0),
            ("CircularPad", 1),
        ]:
            yield getattr(nn, f"{name}{rank}d")(*arguments), shape
    for layer in (nn.LayerNorm(6), nn.RMSNorm(6), nn.GroupNorm(2, 4), nn.LocalResponseNorm(2), nn.Softmax(1)):
        yield layer, IMAGE
    for layer in (nn.Upsample(scale_factor=2), nn.PixelShuffle(2), nn.Unfold(2), nn.Unflatten(1, (2, 2))):
        yield layer, IMAGE
    for loss in (
        nn.MSELoss(),
        nn.HuberLoss(),
        nn.CrossEntropyLoss(),
        nn.BCEWithLogitsLoss(),
        nn.PairwiseDistance(),
    ):
        yield loss, SIGNAL, SIGNAL
    yield nn.Sequential(nn.Linear(6, 3), nn.Identity(), nn.Flatten()), SIGNAL
    yield nn.Bilinear(6, 6, 2), SIGNAL, SIGNAL
    yield nn.utils.weight_norm(nn.Conv1d(4, 2, 3)), SIGNAL
    yield nn.utils.spectral_norm(nn.Linear(6, 3)), SIGNAL
    yield nn.MultiheadAttention(6, 2, kdim=3, add_bias_kv=True, add_zero_attn=True), SIGNAL, (2, 4, 3), SIGNAL
    yield nn.TransformerEncoderLayer(6, 2, 8, activation="gelu", batch_first=True, norm_first=True), SIGNAL
    yield nn.Transformer(6, 2, 2, 1, 8, batch_first=True), SIGNAL, SIGNAL


def run(layer, inputs):
    with torch.no_grad():
        output = layer.eval()(*inputs)
    return output[0] if isinstance(output, tuple) else output


def main(verb, path):
    torch.manual_seed(0)
    own = [(layer, [torch.rand(shape) - 0.5 for shape in shapes]) for layer, *shapes in layers()]
    if verb == "write":
        torch.save([(layer, repr(layer), run(layer, inputs)) for layer, inputs in own], path)
        return
    for (layer, inputs), (loaded, text, output) in zip(
        own, torch.load(path, weights_only=False), strict=True
    ):
        assert repr(layer) == repr(loaded) == text, text
        assert list(layer.state_dict()) == list(loaded.state_dict()), text
        for candidate in (layer, loaded):
            assert torch.allclose(run(candidate, inputs), output, rtol=1e-4, atol=1e-5), text


if __name__ == "__main__":
    main(*sys.argv[1:])
