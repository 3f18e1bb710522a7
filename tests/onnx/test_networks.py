"""Whole networks agree with ONNX Runtime at other sizes than the traced ones."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F
from penlight.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from penlight.onnx._export import OPSETS
from tests.onnx.runtime import check, op_types

with mock.patch.dict(sys.modules, {"torch": torch, "torch.nn": nn, "torch.nn.functional": F}):
    models = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "models.py")))


def floats(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def tokens(*shapes):
    return [(torch.randint(50, shape),) for shape in shapes]


def trained(model):
    """With statistics and scales that are not the neutral ones."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1:
            tensor.uniform_(0.5, 1.5) if name.endswith(("var", "weight")) else tensor.uniform_(-0.3, 0.3)
    return model.eval()


IMAGES = (1, 3, 32, 32), (3, 3, 32, 32), (2, 3, 45, 38)
TEXTS = (2, 7), (1, 1), (5, 19)
NETWORKS = {
    "mlp": (lambda: models.mlp(5, 16, 3), floats, ((1, 5), (9, 5))),
    "digit_cnn": (lambda: models.digit_cnn(4, 12), floats, ((2, 1, 12, 12), (5, 1, 12, 12))),
    "resnet": (lambda: models.resnet((4, 8, 16), 3, 10, False), floats, IMAGES),
    "large_stem": (lambda: models.resnet((4, 8, 12, 16), 2, 10, True), floats, IMAGES),
    "mobile_net": (lambda: models.mobile_net((4, 8, 8, 16), 5), floats, IMAGES),
    "autoencoder": (lambda: models.autoencoder(4), floats, IMAGES),
    "lstm_tagger": (lambda: models.Tagger(nn.LSTM(6, 8, 2, batch_first=True), 50), tokens, TEXTS),
    "gru_tagger": (lambda: models.Tagger(nn.GRU(6, 8, bidirectional=True), 50), tokens, TEXTS),
    "decoder": (lambda: models.Transformer(50, 16, 4, 2, True), tokens, TEXTS),
    "encoder": (lambda: models.Transformer(50, 16, 4, 2, False), tokens, TEXTS),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_benchmark_networks(name):
    build, draw, shapes = NETWORKS[name]
    model = trained(build())
    proto = check(model, *draw(*shapes))
    weights = {name for name in model.state_dict() if not name.endswith("num_batches_tracked")}
    assert {each.name for each in proto.graph.initializer if each.name[0] != "/"} == weights


@pytest.mark.parametrize("opset", OPSETS)
def test_every_opset(opset):
    for build, draw, shapes in (NETWORKS[name] for name in ("mobile_net", "gru_tagger", "decoder")):
        proto = check(trained(build()), *draw(*shapes), opset_version=opset)
        assert [each.version for each in proto.opset_import] == [opset]


def test_decoding_with_a_cache():
    model = models.Transformer(50, 16, 4, 2, True)

    def step(batch, past):
        return torch.randint(50, (batch, 1)), [tuple(torch.randn(2, batch, 4, past, 4)) for _ in range(2)]

    check(model.encode, step(2, 3), step(1, 8), step(3, 0))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "tanh", "relu"])
@pytest.mark.parametrize(
    "options",
    [{}, {"num_layers": 2, "bidirectional": True, "batch_first": True}, {"num_layers": 3, "bias": False}],
)
def test_recurrent_layers(kind, options):
    op = kind if kind.isupper() else "RNN"
    layer = getattr(nn, op)(3, 5, **options, **({"nonlinearity": kind} if op == "RNN" else {}))
    proto = check(layer, *floats((2, 4, 3), (7, 1, 3), (1, 6, 3)))
    assert op_types(proto).count(op) == layer.num_layers
    assert {*layer.state_dict()} <= {each.name for each in proto.graph.initializer}
    check(layer, *floats((4, 3), (9, 3)))

    def with_state(batch, steps):
        states = torch.randn(2, layer.num_layers * (1 + layer.bidirectional), batch, 5)
        shape = (batch, steps, 3) if layer.batch_first else (steps, batch, 3)
        return torch.randn(shape), tuple(states) if op == "LSTM" else states[0]

    check(layer, with_state(2, 4), with_state(3, 7))


@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells(cell):
    proto = check(cell(3, 5), *floats((1, 3), (4, 3)))
    assert cell.__name__.removesuffix("Cell") in op_types(proto)


def test_projections_are_unrolled():
    layer = nn.LSTM(3, 5, proj_size=2, bidirectional=True)
    check(layer, *floats((4, 2, 3), (4, 5, 3)))
    with pytest.raises(torch.onnx.OnnxExporterError, match="fixed number"):
        check(layer, *floats((4, 2, 3), (6, 2, 3)))


class Packing(nn.Module):
    def __init__(self, layer, is_sorted):
        super().__init__()
        self.layer, self.is_sorted = layer, is_sorted

    def forward(self, x, lengths, state=None):
        output, last = self.layer(pack_padded_sequence(x, lengths, True, self.is_sorted), state)
        whole, _ = pad_packed_sequence(output, True, -1.0, x.size(1))
        return output.data, *pad_packed_sequence(output), whole.reshape(x.size(0), -1), last


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU, nn.RNN])
def test_packed_sequences(layer, is_sorted):
    def example(steps, *lengths):
        state = [torch.randn(4, len(lengths), 5)] if layer is nn.GRU else []
        lengths = sorted(lengths, reverse=True) if is_sorted else lengths
        return torch.randn(len(lengths), steps, 3), torch.tensor(lengths), *state

    model = Packing(layer(3, 5, 2, bidirectional=True), is_sorted)
    proto = check(model, example(4, 2, 4), example(7, 3, 1, 5, 3), example(1, 1))
    assert op_types(proto).count(layer.__name__) == 2


def padding(batch, length):
    return torch.arange(length) > torch.randint(length, (batch, 1))


class Calling(nn.Module):
    def __init__(self, inner, function):
        super().__init__()
        self.inner, self.function = inner, function

    def forward(self, *args):
        return self.function(self.inner, *args)


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"kdim": 6, "vdim": 6, "bias": False}, {"add_bias_kv": True, "add_zero_attn": True}]
)
def test_multihead_attention(options, need_weights):
    def example(batch, queries, keys):
        memory = torch.randn(keys, batch, options.get("kdim", 8))
        return torch.randn(queries, batch, 8), memory, padding(batch, keys), torch.randn(queries, keys)

    def attend(layer, query, memory, hidden, bias):
        return layer(query, memory, memory, hidden, need_weights, bias)

    model = Calling(trained(nn.MultiheadAttention(8, 2, **options)), attend)
    check(model, example(2, 3, 4), example(1, 1, 1), example(3, 6, 5))


@pytest.mark.parametrize("norm_first", [False, True])
def test_transformer(norm_first):
    def example(batch, source, target):
        return torch.randn(batch, source, 8), torch.randn(batch, target, 8), padding(batch, source)

    def translate(model, source, target, hidden):
        future = nn.Transformer.generate_square_subsequent_mask(target.size(1))
        masks = {"tgt_mask": future, "src_key_padding_mask": hidden, "memory_key_padding_mask": hidden}
        return model(source, target, **masks)

    inner = nn.Transformer(8, 2, 2, 2, 16, activation="gelu", batch_first=True, norm_first=norm_first)
    check(Calling(trained(inner), translate), example(2, 3, 4), example(1, 1, 1), example(3, 6, 5))


def test_a_mask_that_is_causal_only_in_the_example():
    model = trained(nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 2))
    causal = nn.Transformer.generate_square_subsequent_mask(4)
    check(model, (torch.randn(4, 2, 8), causal), (torch.randn(6, 3, 8), torch.randn(6, 6)))


LAYERS = {
    "grouped": lambda: nn.Conv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    "same": lambda: nn.Conv2d(4, 2, 4, padding="same"),
    "reflect": lambda: nn.Conv2d(4, 2, 3, padding=1, padding_mode="reflect"),
    "circular": lambda: nn.Conv2d(4, 2, 3, padding=2, padding_mode="circular"),
    "transposed": lambda: nn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
    "dilated_transposed": lambda: nn.ConvTranspose2d(4, 2, 3, 1, 1, 1, dilation=2),
    "max_ceil": lambda: nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
    "max_ceil_sparse": lambda: nn.MaxPool2d(2, 3, 1, ceil_mode=True),
    "max_ceil_dilated": lambda: nn.MaxPool2d(2, 3, 0, 2, ceil_mode=True),
    "avg_ceil": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True),
    "avg_ceil_inside": lambda: nn.AvgPool2d(2, 3, 1, ceil_mode=True, count_include_pad=False),
    "avg_divisor": lambda: nn.AvgPool2d(3, 2, 1, ceil_mode=True, divisor_override=5),
    "adaptive_avg": lambda: nn.AdaptiveAvgPool2d((3, 5)),
    "adaptive_max": lambda: nn.AdaptiveMaxPool2d((None, 4)),
    "nearest": lambda: nn.Upsample(scale_factor=3),
    "nearest_fraction": lambda: nn.Upsample(scale_factor=1.7, mode="nearest-exact"),
    "nearest_size": lambda: nn.Upsample((14, 6)),
    "bilinear": lambda: nn.Upsample(scale_factor=1.5, mode="bilinear"),
    "bilinear_fraction": lambda: nn.Upsample(scale_factor=(1.125, 0.7), mode="bilinear"),
    "bilinear_corners": lambda: nn.Upsample(scale_factor=0.7, mode="bilinear", align_corners=True),
    "bicubic": lambda: nn.Upsample((5, 17), mode="bicubic"),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "instance_norm": lambda: nn.InstanceNorm2d(4, affine=True),
    "local_response": lambda: nn.LocalResponseNorm(3),
    "pixel_shuffle": lambda: nn.Sequential(nn.PixelShuffle(2), nn.PReLU(), nn.PixelUnshuffle(2)),
    "unfold": lambda: nn.Unfold((2, 3), 2, 1, 2),
    "weight_norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 2, 3)),
    "spectral_norm": lambda: nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 2, 3)),
    "old_weight_norm": lambda: nn.utils.weight_norm(nn.Conv2d(4, 2, 3)),
    "dropouts": lambda: nn.Sequential(nn.Dropout(), nn.Dropout2d(), nn.AlphaDropout()),
}


@pytest.mark.parametrize("name", LAYERS)
def test_image_layers(name):
    check(trained(LAYERS[name]()), *floats((1, 4, 8, 9), (3, 4, 7, 12), (2, 4, 12, 5), (1, 4, 6, 10)))
