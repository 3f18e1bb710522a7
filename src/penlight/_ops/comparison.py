"""Elementwise comparisons, and choices made by them."""

from __future__ import annotations

from penlight import _dtypes
from penlight._backends.portable import Array, ArrayModule, ArrayOperand
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import pointwise
from penlight._tensor import Operand, Tensor

_ORDERED = "bool int float"


@primitive(pointwise("eq", 2, promote="compare"), inplace=True)
def eq(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input == other`."""
    return input == other


@primitive(pointwise("ne", 2, promote="compare"), inplace=True)
def ne(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input != other`."""
    return input != other


@primitive(pointwise("lt", 2, promote="compare", kinds=_ORDERED), inplace=True)
def lt(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input < other`."""
    return input < other


@primitive(pointwise("le", 2, promote="compare", kinds=_ORDERED), inplace=True)
def le(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input <= other`."""
    return input <= other


@primitive(pointwise("gt", 2, promote="compare", kinds=_ORDERED), inplace=True)
def gt(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input > other`."""
    return input > other


@primitive(pointwise("ge", 2, promote="compare", kinds=_ORDERED), inplace=True)
def ge(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input >= other`."""
    return input >= other


@primitive(pointwise("where", 3))
def _where(xp: ArrayModule, condition: Array, input: ArrayOperand, other: ArrayOperand) -> Array:
    return xp.where(condition, input, other)


@derivative(_where, "input")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return _where(condition, grad, 0)


@derivative(_where, "other")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return _where(condition, 0, grad)


@composite("torch")
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor:
    """`input` where `condition` holds, and `other` elsewhere."""
    if condition.dtype is not _dtypes.bool:
        raise RuntimeError(f"where needs a bool condition, but got one of {condition.dtype}")
    return _where(condition, input, other)
