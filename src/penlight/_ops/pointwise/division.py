"""Quotients and remainders."""

from __future__ import annotations

from penlight._core.dtypes import HALVES
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.pointwise.arithmetic import true_divide
from penlight._ops.pointwise.common import common_type, places, unary
from penlight._ops.shape.copies import zero_gradient

_NUMBERS = "int float"


def _check_divisor(divisor: Array) -> None:
    if divisor.dtype.kind != "f" and not divisor.all():
        # Programs written for PyTorch look for this name in the message.
        raise RuntimeError("ZeroDivisionError: integers cannot be divided by zero")


@primitive(pointwise("floor_divide", 2, kinds=_NUMBERS, numbers_alone=True), inplace=True)
def floor_divide(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input / other`, rounded down."""
    _check_divisor(other)
    return xp.floor_divide(input, other)


@primitive(pointwise("div", 2, kinds=_NUMBERS, numbers_alone=True))
def _rounded_quotient(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand, down: bool) -> Array:
    _check_divisor(other)
    if down:
        return xp.floor_divide(input, other)
    return xp.trunc(input / other) if input.dtype.kind == "f" else (input - xp.fmod(input, other)) // other


for _op in (floor_divide, _rounded_quotient):
    derivative(_op, "input")(zero_gradient)
    derivative(_op, "other")(zero_gradient)


@composite(places("divide"), inplace=True)
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """`input / other`: exact, or rounded down (`"floor"`) or towards zero (`"trunc"`)."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise RuntimeError(f"div: rounding_mode must be None, 'floor' or 'trunc', not {rounding_mode!r}")
    if rounding_mode == "trunc" and isinstance(other, Tensor) and common_type(input, other) in HALVES:
        return true_divide(input, other).trunc()  # the quotient is rounded to the dtype first, as in float32
    return _rounded_quotient(input, other, rounding_mode == "floor")


@primitive(pointwise("remainder", 2, kinds=_NUMBERS), inplace=True)
def remainder(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """What is left by division that rounds down. It has the sign of `other`, as Python's `%` does."""
    _check_divisor(other)
    return xp.remainder(input, other)


@primitive(pointwise("fmod", 2, kinds=_NUMBERS), inplace=True)
def fmod(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """What is left by division that rounds towards zero. It has the sign of `input`."""
    _check_divisor(other)
    return xp.fmod(input, other)


@derivative(remainder, "input")
@derivative(fmod, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@derivative(remainder, "other")
def _(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    return -grad * _rounded_quotient(input, other, True)


@derivative(fmod, "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return -grad * _rounded_quotient(input, other, False)


@unary(autocast="cuda:float32")
def reciprocal(xp: ArrayModule, input: PromotedArray) -> Array:
    """`1 / input`."""
    return 1 / input


@derivative(reciprocal, "input")
@composite()
def _reciprocal_backward(grad: Tensor, result: Tensor) -> Tensor:
    return -grad * (result * result).conj()


@primitive(pointwise("gcd", 2, kinds="int"), inplace="torch Tensor")
def gcd(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The greatest common divisor."""
    return xp.gcd(input, other)


@primitive(pointwise("lcm", 2, kinds="int"), inplace="torch Tensor")
def lcm(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The least common multiple."""
    return xp.lcm(input, other)
