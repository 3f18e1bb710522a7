"""The activations of nn.functional. With `inplace`, one writes its result over its input."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._core.value_types import Number
from penlight._dispatch.definitions import composite
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import check_fill, floating, require_kind, rounded_to, widened, wrap_dim
from penlight._ops.nn import rectifiers, smooth_activations
from penlight._ops.pointwise.bounds import check_bound
from penlight._ops.pointwise.comparison import _where

# The constants with which SELU keeps a mean of zero and a variance of one (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805
_SMALL_INTEGERS = frozenset(range(-8, 9))  # the usual bounds, which every floating-point type holds


def _apply(op: Op, input: Tensor, inplace: bool, *options: Any) -> Tensor:
    return op.in_place(input, *options) if inplace else op(input, *options)


def _as_element(value: Number, input: Tensor) -> Number:
    """`value` as a tensor of the input's dtype would hold it."""
    if input.is_floating_point() and (input.dtype not in HALVES or value in _SMALL_INTEGERS):
        return value
    _C.check_fits(value, input.dtype)
    return rounded_to(value, input.dtype)


@composite("functional", unique_name="functional_relu")
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return rectifiers.relu.in_place(input) if inplace else rectifiers.relu(input)


@composite("functional", inplace="functional")
def hardtanh(input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, kept between `min_val` and `max_val`."""
    if min_val > max_val:
        raise ValueError(f"hardtanh needs min_val <= max_val, but got {min_val} and {max_val}")
    if min_val < 0 and not input.dtype.is_signed:
        raise RuntimeError(f"hardtanh cannot bound a tensor of {input.dtype} by the negative {min_val}")
    if min_val > 0 or max_val < 0:
        check_bound("hardtanh", min_val, 1, input.dtype)
        check_bound("hardtanh", max_val, -1, input.dtype)
    op = rectifiers._hardtanh_from_result.in_place if inplace else rectifiers._hardtanh
    if input.dtype is dtypes.float32:
        return op(input, min_val, max_val)
    return op(input, _as_element(min_val, input), _as_element(max_val, input))


@composite("functional")
def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, kept between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


@composite("functional", inplace="functional")
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `negative_slope * input` elsewhere."""
    require_kind("leaky_relu", input.dtype, "float")
    keeps_signs = inplace and negative_slope >= 0
    op = rectifiers._leaky_relu_from_result if keeps_signs else rectifiers._leaky_relu
    return _apply(op, input, inplace, negative_slope)


@composite("functional torch Tensor", autocast="lower")
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu` with learnt slopes: one in all, or one for each channel along dimension 1."""
    require_kind("prelu", input.dtype, "float")
    if weight.dtype is not input.dtype:
        raise RuntimeError(f"prelu needs a weight of the input's {input.dtype}, but got {weight.dtype}")
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            f"prelu needs a weight of one element or of {channels}, one for each channel, but its shape is "
            f"{tuple(weight.shape)}"
        )
    shape = (weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else ()
    return rectifiers._leaky_relu(input, weight.reshape(shape))


@composite("functional torch", inplace="functional torch")
def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Any = None,
) -> Tensor:
    """`leaky_relu` with slopes drawn from `lower` to `upper` in training, and their mean otherwise."""
    if lower > upper:
        raise RuntimeError(f"rrelu needs lower <= upper, but got {lower} and {upper}")
    if not training or input.is_meta:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    require_kind("rrelu", input.dtype, "float")
    leaks = input <= 0
    drawn = input.new_empty(int(leaks.sum()), dtype=dtypes.float64).uniform_(
        lower, upper, generator=generator
    )
    slopes = input.new_ones(input.shape).masked_scatter(leaks, drawn.to(input.dtype))
    return input.mul_(slopes) if inplace else input * slopes


@composite("functional torch", inplace="functional torch")
def threshold(input: Tensor, threshold: Number, value: Number, inplace: bool = False) -> Tensor:
    """`value` where `input` is at most `threshold`, and `input` elsewhere."""
    require_kind("threshold", input.dtype, "int float")
    check_fill(value, input.dtype)
    below = input <= _as_element(threshold, input)
    return input.masked_fill_(below, value) if inplace else _where(below, _as_element(value, input), input)


@composite("functional torch Tensor")
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Zero where `input` is within `lambd` of zero, and `input` elsewhere."""
    require_kind("hardshrink", input.dtype, "float")
    return input * (input.abs() > lambd) + 0  # the sum makes -0.0 positive


@composite("functional")
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, moved towards zero by `lambd` and no further than zero."""
    require_kind("softshrink", input.dtype, "float")
    if not lambd >= 0:
        raise RuntimeError(f"softshrink needs a lambd of zero or more, but got {lambd}")
    kept = hardshrink(input, lambd)
    return kept.sub(kept.sign(), alpha=lambd)


@composite("functional")
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`input / 6 + 1 / 2`, kept between 0 and 1."""
    return _apply(rectifiers._hardsigmoid, input, inplace)


@composite("functional")
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
    return _apply(rectifiers._hardswish, input, inplace)


@composite("functional")
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution's cumulative probability, or its `"tanh"` approximation."""
    if approximate == "none":
        return smooth_activations._gelu(input)
    if approximate != "tanh":
        raise RuntimeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return smooth_activations._tanh_gelu(input)


@composite("functional")
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    return _apply(smooth_activations._silu, input, inplace)


@composite("functional")
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
    return _apply(smooth_activations._mish, input, inplace)


def _exponential_unit(input: Tensor, inplace: bool, depth: float, gain: float, rate: float) -> Tensor:
    keeps_signs = inplace and depth * rate >= 0
    op = smooth_activations._elu_from_result if keeps_signs else smooth_activations._elu
    return _apply(op, input, inplace, depth, gain, rate)


@composite("functional", inplace="functional")
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input)` elsewhere."""
    return _exponential_unit(input, inplace, alpha, 1.0, 1.0)


@composite("functional torch", inplace="functional torch")
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input` where it is positive, and `alpha * expm1(input / alpha)` elsewhere."""
    if alpha == 0:
        raise RuntimeError("celu divides by alpha, so it cannot be zero")
    return _exponential_unit(input, inplace, alpha, 1.0, 1 / alpha)


@composite("functional torch", inplace="functional torch")
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """`elu`, with the scale and the alpha that keep activations normalised."""
    return _exponential_unit(input, inplace, _SELU_ALPHA * _SELU_SCALE, _SELU_SCALE, 1.0)


@composite("functional")
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
    x = widened(input)
    return (x / (x.abs() + 1)).to(floating(input.dtype))


@composite("functional")
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
    x = widened(input)
    return (x - x.tanh()).to(floating(input.dtype))


@composite("functional")
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of `input` along `dim`, times the sigmoid of the second half."""
    require_kind("glu", input.dtype, "float")
    if input.ndim == 0 or input.shape[wrap_dim(dim, input.ndim)] % 2:
        raise RuntimeError(
            f"glu needs an even size along dimension {dim}, but the shape is {tuple(input.shape)}"
        )
    values, gates = widened(input).split([input.shape[dim] // 2] * 2, dim)
    return (values * gates.sigmoid()).to(input.dtype)


@composite("functional")
def gumbel_softmax(
    logits: Tensor, tau: float | Tensor = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class, at temperature `tau`. `eps` is deprecated and has no effect.

    With `hard`, the values are one-hot and the gradient is still that of the soft draw.
    """
    noise = -logits.new_empty(logits.shape).exponential_().log()
    soft = ((logits + noise) / tau).softmax(dim)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, keepdim=True), 1.0)
    return one_hot + (soft - soft.detach())
