"""The op under quantised layers, against NumPy. Each test runs the tuned kernel and the definition."""

import contextlib

import numpy as np
import pytest

import penlight as torch
from penlight._ops.nn import low_bit
from penlight._ops.nn.low_bit import _low_bit_linear
from tests.ops import harness

# Outputs, inputs, group size, bits and the scales' dtype.
FORMATS = [
    (16, 32, 32, 8, torch.bfloat16),
    (37, 70, 32, 8, torch.bfloat16),
    (100, 96, 32, 4, torch.bfloat16),
    (5, 33, 32, 4, torch.bfloat16),
    (70, 13, 16, 8, torch.float32),
    (1, 1, 4, 8, torch.float32),
    (130, 1500, 1500, 8, torch.float32),
]


@pytest.fixture(autouse=True, params=["tuned", "definition"])
def kernels(request):
    with harness.portable_kernels() if request.param == "definition" else contextlib.nullcontext():
        yield


class Layer:
    def __init__(self, outputs, inputs, size, bits, scale_type):
        rng = np.random.default_rng(outputs)
        panels, groups, half = -(-outputs // 16), -(-inputs // size), 1 << bits - 1
        self.q = np.zeros((panels * 16, groups * size), np.int64)
        self.q[:outputs, :inputs] = rng.integers(-half, half, (outputs, inputs))
        codes = np.zeros((panels, groups, size * bits // 32, 16, 4), np.uint8)
        p, g, r, c, j = np.indices(codes.shape)
        for nibble in range(8 // bits):
            at = g * size + r * 32 // bits + 4 * nibble + j
            codes |= (self.q[16 * p + c, at] + half << 4 * nibble).astype(np.uint8)
        self.codes = torch.tensor(codes)
        self.scales = torch.tensor(rng.normal(size=(panels, groups, 16)) / half).to(scale_type)
        self.steps = self.scales.double().numpy().transpose(0, 2, 1).reshape(-1, groups)
        self.weight = (self.q * self.steps.repeat(size, 1))[:outputs, :inputs]
        self.bias = torch.tensor(rng.normal(size=outputs)).float()
        self.outputs, self.inputs, self.size, self.bits = outputs, inputs, size, bits

    def __call__(self, input, bias=None):
        return _low_bit_linear(input, self.codes, self.scales, bias, self.outputs, self.bits)

    def expected(self, input):
        rows = input.float().numpy().reshape(-1, self.inputs)
        rows = np.pad(rows, [(0, 0), (0, self.q.shape[1] - self.inputs)])
        rows = rows.reshape(len(rows), self.steps.shape[1], self.size)
        largest = np.abs(rows).max(-1, keepdims=True)
        values = np.rint(rows * (np.float32(127) / np.where(largest, largest, 1))).astype(np.int64)
        dots = np.einsum("mgs,ngs->mng", values, self.q.reshape(len(self.q), -1, self.size))
        result = (dots * self.steps * largest.transpose(0, 2, 1) / 127).sum(-1)
        return result[:, : self.outputs].reshape(*input.shape[:-1], self.outputs)


def noise(*shape):
    return torch.tensor(np.random.default_rng(0).normal(size=shape)).float()


@pytest.mark.parametrize("form", FORMATS, ids=str)
@pytest.mark.parametrize("batch", [(), (1,), (2, 3), (29,), (0,)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_values(form, batch, dtype):
    layer = Layer(*form)
    input = noise(*batch, layer.inputs).to(dtype)
    for bias in (None, layer.bias, layer.bias.bfloat16()):
        result = layer(input, bias)
        expected = layer.expected(input) + (0 if bias is None else bias.double().numpy())
        assert (result.dtype, result.shape, result.is_contiguous()) == (dtype, expected.shape, True)
        np.testing.assert_allclose(result.double().numpy(), expected, rtol=torch.finfo(dtype).eps, atol=2e-5)


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_packing(form):
    layer = Layer(*form)
    integers = torch.tensor(layer.q).reshape(len(layer.q), -1, layer.size)
    assert torch.equal(low_bit.packed(integers, layer.bits), layer.codes)
    weight = low_bit.unpacked(layer.codes, layer.scales, layer.bits)[: layer.outputs, : layer.inputs]
    np.testing.assert_allclose(weight.numpy(), layer.weight, rtol=1e-7)


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_rows_are_independent(form):
    layer = Layer(*form)
    input = noise(7, layer.inputs)
    input[1], input[2, -1], input[3, 0], input[4, 0], input[5] = 0, np.nan, np.inf, -np.inf, 1e-40
    result = layer(input, layer.bias)
    assert torch.equal(result[1], layer.bias)
    assert torch.equal(result[5], layer.bias)
    assert result[2:5].isnan().all()
    for row in (0, 6):
        np.testing.assert_allclose(result[row].numpy(), layer(input[row], layer.bias).numpy(), atol=1e-5)


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_bits_do_not_depend_on_layout_threads_or_gradients(form):
    layer = Layer(*form)
    input = noise(9, layer.inputs)
    with harness.threads(1):
        expected = layer(input, layer.bias)
    with harness.threads(3):
        for layout in harness.LAYOUTS:
            assert torch.equal(layer(layout(input), layout(layer.bias)), expected)
    assert torch.equal(layer(input.requires_grad_(), layer.bias), expected)


@pytest.mark.parametrize("form", FORMATS, ids=str)
def test_derivatives_are_those_of_the_weight_in_floats(form, monkeypatch):
    monkeypatch.setattr(low_bit, "_BLOCK_ELEMENTS", 1)
    layer = Layer(*form)
    input, grad = noise(2, 3, layer.inputs).requires_grad_(), noise(2, 3, layer.outputs)
    layer(input, layer.bias.requires_grad_()).backward(grad)
    np.testing.assert_allclose(input.grad.numpy(), grad.numpy() @ layer.weight, atol=1e-4)
    np.testing.assert_allclose(layer.bias.grad.numpy(), grad.sum((0, 1)).numpy(), atol=1e-5)
    result, tangent = torch.func.jvp(layer, (input.detach(),), (input.detach(),))
    np.testing.assert_allclose(result.numpy(), layer.expected(input.detach()), atol=1e-4)
    np.testing.assert_allclose(tangent.numpy(), input.detach().numpy() @ layer.weight.T, atol=1e-4)


def test_meta():
    layer = Layer(*FORMATS[1])
    result = _low_bit_linear(
        noise(3, 70).to("meta"), layer.codes.to("meta"), layer.scales.to("meta"), None, 37, 8
    )
    assert (result.is_meta, result.shape) == (True, (3, 37))


def test_bad_arguments():
    layer = Layer(*FORMATS[1])
    good = [noise(3, 70), layer.codes, layer.scales, layer.bias, 37, 8]
    bad = [
        [noise(3, 97), noise(3, 70).double(), noise(3, 70).long(), noise()],
        [layer.codes[:2], layer.codes.char(), layer.codes[0], layer.codes[..., :3], layer.codes[:, :, :0]],
        [layer.scales[:, :2], layer.scales.half(), layer.scales[0]],
        [layer.bias[:-1], layer.bias.long(), layer.bias[None]],
        [36, 49, -1],
        [0, 2, 16],
    ]
    for at, values in enumerate(bad):
        for value in values:
            with pytest.raises(RuntimeError):
                _low_bit_linear(*good[:at], value, *good[at + 1 :])
