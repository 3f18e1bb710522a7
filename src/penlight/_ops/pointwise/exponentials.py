"""Exponentials and logarithms."""

from __future__ import annotations

import math

from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.pointwise.common import ORDERED, places, tensor_like, unary
from penlight._ops.pointwise.comparison import _where

_LN2, _LN10 = math.log(2), math.log(10)


@unary(autocast="cuda:float32")
def exp(xp: ArrayModule, input: PromotedArray) -> Array:
    """`e ** input`."""
    return xp.exp(input)


@derivative(exp, "input")
def _(grad: Tensor, result: Tensor) -> Tensor:
    return grad * result.conj()


@unary(special="exp2")
def exp2(xp: ArrayModule, input: PromotedArray) -> Array:
    """`2 ** input`."""
    return xp.exp2(input)


@derivative(exp2, "input")
def _(grad: Tensor, result: Tensor) -> Tensor:
    return grad * result.conj() * _LN2


@unary(special="expm1", autocast="cuda:float32")
def expm1(xp: ArrayModule, input: PromotedArray) -> Array:
    """`exp(input) - 1`, accurate near zero."""
    return xp.expm1(input)


@derivative(expm1, "input")
def _(grad: Tensor, result: Tensor) -> Tensor:
    return grad * (result.conj() + 1)


@unary(autocast="cuda:float32")
def log(xp: ArrayModule, input: PromotedArray) -> Array:
    """The natural logarithm."""
    return xp.log(input)


@derivative(log, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / input.conj()


@unary(autocast="cuda:float32")
def log2(xp: ArrayModule, input: PromotedArray) -> Array:
    """The logarithm to base 2."""
    return xp.log2(input)


@derivative(log2, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / (input.conj() * _LN2)


@unary(autocast="cuda:float32")
def log10(xp: ArrayModule, input: PromotedArray) -> Array:
    """The logarithm to base 10."""
    return xp.log10(input)


@derivative(log10, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / (input.conj() * _LN10)


def _log1p(xp: ArrayModule, input: Array) -> Array:
    """NumPy's complex one forms `1 + input` first, and so loses a small real part."""
    if input.dtype.kind != "c":
        return xp.log1p(input)
    x, y = input.real.astype(xp.float64), input.imag.astype(xp.float64)
    near_zero = xp.log1p(x * (2 + x) + y * y) / 2 + 1j * xp.arctan2(y, 1 + x)
    return xp.where(xp.abs(input) < 0.5, near_zero, xp.log1p(input)).astype(input.dtype)


@unary(special="log1p", autocast="cuda:float32")
def log1p(xp: ArrayModule, input: PromotedArray) -> Array:
    """`log(1 + input)`, accurate near zero."""
    return _log1p(xp, input)


@derivative(log1p, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / (input.conj() + 1)


@primitive(
    pointwise("sigmoid", promote="float"), places(special="expit") + " functional", inplace="torch Tensor"
)
def sigmoid(xp: ArrayModule, input: PromotedArray) -> Array:
    """The logistic function, `1 / (1 + exp(-input))`."""
    return 1 / (1 + xp.exp(-input))


@derivative(sigmoid, "input")
@composite()
def _sigmoid_backward(grad: Tensor, result: Tensor) -> Tensor:
    return grad * ((1 - result) * result).conj()


@primitive(pointwise("logit", promote="float", kinds=ORDERED), places(special="logit"), inplace=places())
def logit(xp: ArrayModule, input: PromotedArray, eps: float | None = None) -> Array:
    """The inverse of `sigmoid`. With `eps`, of `input` clamped to `[eps, 1 - eps]`."""
    if eps is not None and eps >= 0:
        input = xp.where(input < eps, eps, xp.minimum(input, 1 - eps))
    return xp.log(input / (1 - input))


@derivative(logit, "input")
def _(grad: Tensor, input: Tensor, eps: float | None) -> Tensor:
    low, outside = (0.0, math.nan) if eps is None or eps < 0 else (eps, 0.0)
    return _where((input < low) | (input > 1 - low), outside, grad / (input * (1 - input)))


@primitive(pointwise("logaddexp", 2, kinds="float complex"))
def logaddexp(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """`log(exp(input) + exp(other))`, without overflow."""
    if input.dtype.kind == "f":
        return xp.logaddexp(input, other)
    ordered = input.real > other.real
    larger, smaller = xp.where(ordered, input, other), xp.where(ordered, other, input)
    return larger + _log1p(xp, xp.exp(smaller - larger))


@derivative(logaddexp, "input")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return grad * sigmoid(input - other).conj()


@derivative(logaddexp, "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return grad * sigmoid(other - input).conj()


@primitive(pointwise("logaddexp2", 2, kinds="float"))
def logaddexp2(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """`log2(2 ** input + 2 ** other)`, without overflow."""
    return xp.logaddexp2(input, other)


@derivative(logaddexp2, "input")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return grad * sigmoid((input - other) * _LN2)


@derivative(logaddexp2, "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return grad * sigmoid((other - input) * _LN2)


@primitive(pointwise("xlogy", 2, promote="float", kinds=ORDERED), places(special="xlogy"), inplace=places())
def xlogy(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input * log(other)`, and zero where `input` is, unless `other` is NaN."""
    return xp.where((input == 0) & ~xp.isnan(other), 0, input * xp.log(other))


@derivative(xlogy, "input")
def _(grad: Tensor, input: Tensor, other: Operand) -> Tensor:
    return _where((input == 0) & (tensor_like(other, grad) <= 0), 0, xlogy(grad, other))


@derivative(xlogy, "other")
def _(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    return grad * input / other


@primitive(pointwise("xlog1py", 2, promote="float", kinds=ORDERED), "special")
def xlog1py(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input * log1p(other)`, and zero where `input` is, unless `other` is NaN."""
    return xp.where((input == 0) & ~xp.isnan(other), 0, input * xp.log1p(other))


@derivative(xlog1py, "input")
def _(grad: Tensor, input: Tensor, other: Operand) -> Tensor:
    return _where((input == 0) & (tensor_like(other, grad) <= -1), 0, xlog1py(grad, other))


@derivative(xlog1py, "other")
def _(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    return grad * input / (other + 1)


@primitive(pointwise("entr", promote="float", kinds=ORDERED), "special")
def entr(xp: ArrayModule, input: PromotedArray) -> Array:
    """`-input * log(input)`: zero at zero, and minus infinity below."""
    return xp.where(input < 0, -xp.inf, xp.where(input == 0, 0, -input * xp.log(input)))


@derivative(entr, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return -grad * (1 + log(input))
