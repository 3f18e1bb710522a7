"""Magnitudes, signs and phases, and complex numbers made from them."""

from __future__ import annotations

from penlight._backends.portable import Array, ArrayModule
from penlight._ops._elementwise import ORDERED, no_slope, unary
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import pointwise
from penlight._tensor import Tensor


@unary("absolute", promote="real", kinds="int float complex")
def abs(xp: ArrayModule, input: Array) -> Array:
    """The magnitude."""
    return xp.abs(input)


@derivative(abs, "input")
@composite()
def _abs_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * sign(input)


@primitive(pointwise("sign", kinds=ORDERED), inplace=True)
def sign(xp: ArrayModule, input: Array) -> Array:
    """1 for a positive element, -1 for a negative one, and 0 for zero and NaN."""
    return (input > 0).astype(xp.int8) - (input < 0)


derivative(sign, "input")(no_slope)
