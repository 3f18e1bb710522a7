"""Logic on truth values, and on the bits of integers."""

from __future__ import annotations

from penlight._dispatch.definitions import primitive
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand

_BITS = "bool int"


@primitive(pointwise("logical_not", promote="compare"), inplace=True)
def logical_not(xp: ArrayModule, input: Array) -> Array:
    """Which elements are zero."""
    return input == 0


@primitive(pointwise("logical_and", 2, promote="compare"), inplace=True)
def logical_and(xp: ArrayModule, input: Array, other: Array) -> Array:
    """Where neither element is zero."""
    return (input != 0) & (other != 0)


@primitive(pointwise("logical_or", 2, promote="compare"), inplace=True)
def logical_or(xp: ArrayModule, input: Array, other: Array) -> Array:
    """Where at least one element is not zero."""
    return (input != 0) | (other != 0)


@primitive(pointwise("logical_xor", 2, promote="compare"), inplace=True)
def logical_xor(xp: ArrayModule, input: Array, other: Array) -> Array:
    """Where exactly one element is not zero."""
    return (input != 0) ^ (other != 0)


@primitive(pointwise("bitwise_not", kinds=_BITS), inplace=True)
def bitwise_not(xp: ArrayModule, input: Array) -> Array:
    """`~input`."""
    return ~input


@primitive(pointwise("bitwise_and", 2, kinds=_BITS), inplace=True)
def bitwise_and(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input & other`."""
    return input & other


@primitive(pointwise("bitwise_or", 2, kinds=_BITS), inplace=True)
def bitwise_or(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input | other`."""
    return input | other


@primitive(pointwise("bitwise_xor", 2, kinds=_BITS), inplace=True)
def bitwise_xor(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input ^ other`."""
    return input ^ other


@primitive(pointwise("bitwise_left_shift", 2, kinds="int"), inplace=True)
def bitwise_left_shift(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input << other`. A count that is negative, or too large for the type, shifts every bit out."""
    return input << other


@primitive(pointwise("bitwise_right_shift", 2, kinds="int"), inplace=True)
def bitwise_right_shift(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input >> other`, which keeps the sign. A negative or too large count shifts every bit out."""
    return input >> other
