"""The tuned convolution kernels against the portable ones in float64, on shapes that reach each path."""

import random
from dataclasses import dataclass

import numpy as np
import pytest

import penlight
from penlight import _C
from penlight._ops.nn.convolution_primitives import _conv_forward, _conv_transposed, _conv_weight_gradient
from penlight.nn import functional as F
from tests.ops import harness


@dataclass
class Layer:
    batch: int
    inputs: int
    outputs: int
    size: tuple
    kernel: int | tuple
    stride: int | tuple = 1
    padding: int | tuple = 0
    dilation: int | tuple = 1
    groups: int = 1

    def __post_init__(self):
        for name in ("kernel", "stride", "padding", "dilation"):
            setattr(self, name, tuple(np.broadcast_to(getattr(self, name), len(self.size)).tolist()))
        axes = zip(self.size, self.kernel, self.stride, self.padding, self.dilation)
        self.result = tuple((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes)

    def operands(self):
        """The input, the weight, the result's gradient, and a bias for either direction."""
        rng = np.random.default_rng(0)
        shapes = [
            (self.batch, self.groups * self.inputs, *self.size),
            (self.groups * self.outputs, self.inputs, *self.kernel),
            (self.batch, self.groups * self.outputs, *self.result),
            (self.groups * self.outputs,),
            (self.groups * self.inputs,),
        ]
        return [penlight.from_numpy(rng.standard_normal(shape, np.float32)).clone() for shape in shapes]

    def passes(self, x, weight, gradient, bias=None, input_bias=None, channels_last=False):
        options = (self.stride, self.padding, self.dilation, self.groups, channels_last)
        return (
            _conv_forward(x, weight, bias, self.result, *options),
            _conv_transposed(gradient, weight, input_bias, self.size, *options),
            _conv_weight_gradient(x, gradient, self.kernel, *options),
        )


def random_layer(seed):
    rng = random.Random(seed)

    def up_to(most):
        return rng.randint(1, rng.randint(1, most))

    while True:
        rank, most_channels = rng.randint(1, 3), rng.choice((3, 20, 150))
        axes = range(rank)
        layer = Layer(
            batch=up_to(9),
            inputs=up_to(most_channels),
            outputs=up_to(rng.choice((most_channels, 150))),
            size=tuple(up_to((4000, 90, 20)[rank - 1]) for _ in axes),
            kernel=tuple(up_to(6) for _ in axes),
            stride=tuple(up_to(4) for _ in axes),
            padding=tuple(up_to(8) - 1 for _ in axes),
            dilation=tuple(up_to(rng.choice((1, 1, 12))) for _ in axes),
            groups=up_to(rng.choice((1, 12))),
        )
        work = np.prod(
            [layer.batch, layer.groups, layer.inputs + 8, layer.outputs + 8, *layer.kernel, *layer.size]
        )
        if min(layer.result) > 0 and work < 1e8:
            return layer


def random_winograd_layer(seed):
    between = random.Random(seed).randint
    size, padding = (between(3, 30), between(3, 30)), (between(0, 3), between(0, 3))
    return Layer(between(1, 4), between(16, 90), between(16, 90), size, 3, padding=padding)


LAYERS = {
    "one input channel": Layer(5, 1, 32, (28, 28), 3),
    "one output channel": Layer(2, 70, 1, (40, 40), 3, padding=1),
    "strided stem": Layer(1, 3, 20, (101, 99), 7, 2, 3),
    "patches": Layer(2, 3, 40, (64, 48), 16, 16),
    "pointwise": Layer(1, 24, 21, (60, 61), 1),
    "pointwise on single pixels": Layer(37, 50, 70, (1, 1), 1),
    "stride beyond the kernel": Layer(3, 16, 32, (15, 16), 1, 2),
    "column kernel": Layer(2, 9, 10, (50, 60), (7, 1), padding=(3, 0)),
    "depthwise": Layer(2, 1, 1, (57, 55), 3, padding=1, groups=30),
    "strided depthwise": Layer(9, 1, 2, (14, 14), 5, 2, 2, groups=100),
    "deep on small planes": Layer(1, 300, 200, (7, 7), 3, padding=1),
    "strided on small planes": Layer(11, 32, 64, (9, 8), 4, 2, 1),
    "wide dilation": Layer(1, 12, 20, (5000,), 3, padding=700, dilation=700),
    "rows wider than a band": Layer(1, 4, 5, (5, 3500), 3, (1, 2), 1),
    "volume": Layer(2, 6, 18, (17, 16, 15), 3, padding=1),
    "winograd, narrow": Layer(9, 16, 16, (32, 32), 3, padding=1),
    "winograd, several images a block": Layer(21, 64, 64, (8, 8), 3, padding=1),
    "winograd, streamed weights": Layer(1, 200, 150, (14, 14), 3, padding=1),
    "winograd, weights transformed in pieces": Layer(1, 410, 330, (13, 16), 3, padding=1),
    "winograd, rows wider than a block": Layer(1, 17, 33, (6, 700), 3, padding=(2, 0)),
}
for_named_layers = pytest.mark.parametrize("layer", LAYERS.values(), ids=LAYERS)


@pytest.fixture(params=["highest", "high"])
def precision(request):
    penlight.set_float32_matmul_precision(request.param)
    yield
    penlight.set_float32_matmul_precision("highest")


def exact_passes(layer, operands):
    return layer.passes(*(operand.double() for operand in operands))


def check(layer, operands):
    with harness.threads(1):
        results = layer.passes(*operands)
    harness.assert_close(results, exact_passes(layer, operands), "float32", 1 / 3)
    for count in (2, 5):
        with harness.threads(count):
            harness.assert_same_bits(layer.passes(*operands), results)


@for_named_layers
def test_named_layers(layer, precision):
    check(layer, layer.operands())


@pytest.mark.parametrize("seed", range(150))
def test_random_layers(seed):
    layer = random_layer(seed)
    check(layer, layer.operands()[: 5 if seed % 2 else 3])


@pytest.mark.parametrize("seed", range(25))
def test_random_3x3_layers(seed, precision):
    layer = random_winograd_layer(seed)
    check(layer, layer.operands())


@for_named_layers
def test_infinity_and_nan_reach_only_the_results_that_depend_on_them(layer, precision):
    x, weight, gradient, *_ = layer.operands()
    x.view(-1)[layer.size[-1] - 1 :: x.numel() // 2 + 1] = float("inf")
    x.view(-1)[x.numel() // 3] = float("nan")
    gradient.view(-1)[gradient.numel() // 2 :: gradient.numel() // 3 + 1] = -float("inf")
    output, input_gradient, _ = layer.passes(x, weight, gradient)
    harness.assert_close((output, input_gradient), exact_passes(layer, (x, weight, gradient))[:2], "float32")
    # The gradient stays finite here, because the padding's zeros would turn its infinities into NaN.
    operands = (x, weight, layer.operands()[2])
    harness.assert_close(layer.passes(*operands)[2], exact_passes(layer, operands)[2], "float32")


@for_named_layers
def test_channels_last_gives_the_same_bits(layer):
    operands = layer.operands()
    results = layer.passes(*map(harness.channels_last, operands), channels_last=len(layer.size) > 1)
    harness.assert_same_bits(results, layer.passes(*operands))


@pytest.mark.parametrize("dtype", [penlight.float16, penlight.bfloat16])
def test_half_types_are_rounded_once(dtype):
    layer = LAYERS["strided on small planes"]
    halves = [operand.to(dtype) for operand in layer.operands()]
    expected = [result.to(dtype) for result in layer.passes(*(half.float() for half in halves))]
    before = _C.allow_extensions(0)  # BF16 instructions sum in another order
    try:
        harness.assert_same_bits(layer.passes(*halves), expected)
    finally:
        _C.allow_extensions(before)


@pytest.mark.parametrize("layer", [*LAYERS.values(), *map(random_layer, range(60))])
def test_bfloat16_is_summed_in_float32_whatever_the_layout_and_threads(layer):
    halves = [operand.bfloat16() for operand in layer.operands()]
    found = layer.passes(*halves)
    for result, wide in zip(found, layer.passes(*(half.float() for half in halves))):
        penlight.testing.assert_close(result.float(), wide, rtol=2**-8, atol=2e-5 * wide.abs().max().item())
    with harness.threads(3):
        turned = [half.transpose(0, -1).contiguous().transpose(0, -1) for half in halves]
        harness.assert_same_bits(layer.passes(*turned), found)


@pytest.mark.parametrize("convolve", [penlight.conv2d, penlight.conv_transpose2d])
@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float64])
def test_result_is_channels_last_if_an_operand_is(convolve, dtype):
    x, weight, *_ = (operand.to(dtype) for operand in Layer(2, 4, 4, (6, 5), 3).operands())
    last_x, last_weight = harness.channels_last(x).requires_grad_(), harness.channels_last(weight)
    assert convolve(x, weight).is_contiguous()
    result = convolve(last_x, weight)
    gradients = penlight.autograd.grad(result, last_x, harness.dense(result))
    for tensor in (result, convolve(x, last_weight), *gradients):
        assert tensor.is_contiguous(memory_format=penlight.channels_last)


@for_named_layers
def test_weights_that_cannot_be_kept_give_the_same_bits(layer, precision):
    x, weight, gradient, *biases = layer.operands()
    borrowed = penlight.from_numpy(weight.clone().numpy())
    expected = layer.passes(x, borrowed, gradient, *biases)
    for _ in range(2):
        harness.assert_same_bits(layer.passes(x, weight, gradient, *biases), expected)


def test_kept_weights_serve_only_their_own_geometry_and_values():
    weight = Layer(1, 64, 64, (8, 8), 3).operands()[1]
    layers = [
        Layer(batch, 64, 64, (side, side), 3, stride, padding)
        for batch, side in ((1, 6), (1, 12), (4, 20))
        for stride in (1, 2, 3)
        for padding in (0, 1)
    ]
    for layer in layers:
        x, _, gradient, *_ = layer.operands()
        expected = layer.passes(x, weight.clone(), gradient)
        for _ in range(3):
            harness.assert_same_bits(layer.passes(x, weight, gradient), expected)
    weight.data.mul_(2)
    harness.assert_same_bits(layer.passes(x, weight, gradient)[0], 2 * expected[0])


@pytest.mark.parametrize(
    "change",
    [
        {"size": (4,)},
        {"size": (4, -1)},
        {"stride": (0, 1)},
        {"stride": (1, 1, 1)},
        {"padding": (2**62, 0)},
        {"dilation": (1, -1)},
        {"groups": 0},
        {"groups": 2},
        {"groups": 2**62},
    ],
    ids=str,
)
def test_bindings_decline_sizes_that_do_not_agree(change):
    x, weight, gradient, *_ = Layer(2, 3, 5, (6, 6), 3).operands()
    options = {"size": (4, 4), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1} | change
    assert _C.conv_forward(x, weight, None, *options.values(), False) is NotImplemented
    assert _C.conv_transposed(gradient, weight, None, *options.values(), False) is NotImplemented
    assert _C.conv_weight_gradient(x, gradient, *options.values(), False) is NotImplemented


@pytest.mark.parametrize("groups", [1, 2])
def test_a_kernel_that_spans_whole_rows(groups):
    penlight.manual_seed(0)
    input, weight = penlight.randn(3, 2, 9, 20), penlight.randn(4, 2 // groups, 3, 20)

    def run(extra):  # a column that the stride skips changes nothing, except that the rows are not spanned
        leaves = input.clone().requires_grad_(), weight.clone().requires_grad_()
        result = F.conv2d(F.pad(leaves[0], (0, extra)), leaves[1], None, 2, (1, 0), (2, 1), groups)
        return result, *penlight.autograd.grad(result.square().sum(), leaves)

    penlight.testing.assert_close(run(0), run(1), rtol=1e-4, atol=1e-3)
