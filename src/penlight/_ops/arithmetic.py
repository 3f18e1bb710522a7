"""Elementwise arithmetic."""

from __future__ import annotations

from penlight import _dtypes
from penlight._backends.portable import Array, ArrayModule, ArrayOperand, Spec
from penlight._ops.registry import derivative, primitive
from penlight._ops.rules import can_cast, pointwise
from penlight._tensor import Operand, Tensor
from penlight._types import Number


def conjugate(value: Operand) -> Operand:
    """Gradients of complex functions multiply by the conjugate of the slope."""
    return value.conj() if isinstance(value, Tensor) else value.conjugate()


_add_rule = pointwise("add", 2)


def _scaled_sum(input: Operand, other: Operand, alpha: Number) -> Spec:
    spec = _add_rule(input, other)
    scale = {float: _dtypes.float32, complex: _dtypes.complex64}.get(type(alpha), _dtypes.bool)
    if not can_cast(scale, spec.dtype) or (isinstance(alpha, bool) and spec.dtype is not _dtypes.bool):
        raise RuntimeError(f"alpha={alpha} cannot scale a result of {spec.dtype}")
    return spec


def _scaled_difference(input: Operand, other: Operand, alpha: Number) -> Spec:
    if any(getattr(value, "dtype", type(value)) in (bool, _dtypes.bool) for value in (input, other)):
        raise RuntimeError("sub does not take bool operands; use ^ or ~ for logic")
    return _scaled_sum(input, other, alpha)


@primitive(_scaled_sum, inplace=True)
def add(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand, *, alpha: Number = 1) -> Array:
    """`input + alpha * other`."""
    return input + (other if alpha == 1 else xp.asarray(alpha).astype(other.dtype) * other)


@primitive(_scaled_difference, "torch Tensor torch:subtract Tensor:subtract", inplace=True)
def sub(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand, *, alpha: Number = 1) -> Array:
    """`input - alpha * other`."""
    return input - (other if alpha == 1 else xp.asarray(alpha).astype(other.dtype) * other)


@derivative(add, "input")
@derivative(sub, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@derivative(add, "other")
def _(grad: Tensor, alpha: Number) -> Tensor:
    return grad if alpha == 1 else grad * conjugate(alpha)


@derivative(sub, "other")
def _(grad: Tensor, alpha: Number) -> Tensor:
    return grad * conjugate(-alpha)


@primitive(pointwise("mul", 2), "torch Tensor torch:multiply Tensor:multiply", inplace=True)
def mul(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input * other`."""
    return input * other


@derivative(mul, "input")
def _(grad: Tensor, other: Operand) -> Tensor:
    return grad * conjugate(other)


@derivative(mul, "other")
def _(grad: Tensor, input: Operand) -> Tensor:
    return grad * conjugate(input)


@primitive(pointwise("true_divide", 2, promote="float"), inplace=True)
def true_divide(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input / other`, with a fractional result for integers too."""
    return input / other


@derivative(true_divide, "input")
def _(grad: Tensor, other: Operand) -> Tensor:
    return grad / conjugate(other)


@derivative(true_divide, "other")
def _(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    return -grad * conjugate(input / other / other)


@primitive(
    pointwise("neg", kinds="int float complex"),
    "torch Tensor torch:negative Tensor:negative",
    inplace="Tensor torch Tensor:negative",
)
def neg(xp: ArrayModule, input: Array) -> Array:
    """`-input`."""
    return -input


@derivative(neg, "input")
def _(grad: Tensor) -> Tensor:
    return -grad
