"""The larger or smaller of two elements, and clamping."""

from __future__ import annotations

from penlight._backends.portable import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops._elementwise import ORDERED, places
from penlight._ops.comparison import _where
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import pointwise
from penlight._tensor import Operand, Tensor


@primitive(pointwise("maximum", 2, kinds=ORDERED))
def maximum(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The larger of each pair, or NaN if either is."""
    return xp.maximum(input, other)


@primitive(pointwise("minimum", 2, kinds=ORDERED))
def minimum(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The smaller of each pair, or NaN if either is."""
    return xp.minimum(input, other)


@derivative(maximum, "input")
@derivative(minimum, "other")
@composite()
def _share_of_larger(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    """The gradient where `input` is the larger. A tie gives each side half."""
    return _where(input < other, 0, _where(input == other, grad / 2, grad))


@derivative(maximum, "other")
@derivative(minimum, "input")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return _share_of_larger(grad, other, input)


@primitive(pointwise("fmax", 2, kinds=ORDERED))
def fmax(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The larger of each pair; a NaN loses to any number."""
    return xp.fmax(input, other)


@derivative(fmax, "input", "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    first = (input >= other) | other.isnan()
    return _where(first, grad, 0), _where(first, 0, grad)


@primitive(pointwise("fmin", 2, kinds=ORDERED))
def fmin(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The smaller of each pair; a NaN loses to any number."""
    return xp.fmin(input, other)


@derivative(fmin, "input", "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    first = (input <= other) | other.isnan()
    return _where(first, grad, 0), _where(first, 0, grad)


@primitive(pointwise("clamp_min", 2, kinds=ORDERED), inplace=places())
def clamp_min(xp: ArrayModule, input: PromotedArray, min: ArrayOperand) -> Array:
    """`input`, raised to `min` where it is less."""
    return xp.maximum(input, min)


@composite()
def _where_ordered(grad: Tensor, low: Operand, high: Operand) -> Tensor:
    return _where(low <= high, grad, 0)


@derivative(clamp_min, "input")
def _(grad: Tensor, input: Tensor, min: Operand) -> Tensor:
    return _where_ordered(grad, min, input)


@derivative(clamp_min, "min")
def _(grad: Tensor, input: Tensor, min: Tensor) -> Tensor:
    return _where(input < min, grad, 0)


@primitive(pointwise("clamp_max", 2, kinds=ORDERED), inplace=places())
def clamp_max(xp: ArrayModule, input: PromotedArray, max: ArrayOperand) -> Array:
    """`input`, lowered to `max` where it is more."""
    return xp.minimum(input, max)


@derivative(clamp_max, "input")
def _(grad: Tensor, input: Tensor, max: Operand) -> Tensor:
    return _where_ordered(grad, input, max)


@derivative(clamp_max, "max")
def _(grad: Tensor, input: Tensor, max: Tensor) -> Tensor:
    return _where(input > max, grad, 0)


@primitive(pointwise("clamp", 3, kinds=ORDERED))
def _clamp(xp: ArrayModule, input: PromotedArray, min: ArrayOperand, max: ArrayOperand) -> Array:
    return xp.minimum(xp.maximum(input, min), max)


@derivative(_clamp, "input")
@composite()
def _clamp_backward(grad: Tensor, input: Tensor, min: Operand, max: Operand) -> Tensor:
    return _where((input >= min) & (input <= max), grad, 0)


@derivative(_clamp, "min")
def _(grad: Tensor, input: Tensor, min: Tensor, max: Operand) -> Tensor:
    return _where((input < min) & (min < max), grad, 0)


@derivative(_clamp, "max")
def _(grad: Tensor, input: Tensor, min: Operand, max: Tensor) -> Tensor:
    return _where((input > max) | (max < min), grad, 0)


@composite(places("clip"), inplace=places("clip"))
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, kept between `min` and `max`. Where they cross, `max` wins."""
    if min is None and max is None:
        raise RuntimeError("clamp needs min, max or both")
    if min is None:
        return clamp_max(input, max)
    return clamp_min(input, min) if max is None else _clamp(input, min, max)
