"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

from penlight._backends.portable import Array, ArrayModule, PromotedArray
from penlight._ops._elementwise import unary
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import pointwise
from penlight._tensor import Tensor


@unary()
def sin(xp: ArrayModule, input: PromotedArray) -> Array:
    """The sine."""
    return xp.sin(input)


@derivative(sin, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cos(input).conj()


@unary()
def cos(xp: ArrayModule, input: PromotedArray) -> Array:
    """The cosine."""
    return xp.cos(input)


@derivative(cos, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return -grad * sin(input).conj()


@primitive(pointwise("tanh", promote="float"), "torch Tensor functional", inplace="torch Tensor")
def tanh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The hyperbolic tangent."""
    return xp.tanh(input)


@derivative(tanh, "input")
@composite()
def _tanh_backward(grad: Tensor, result: Tensor) -> Tensor:
    return grad * (1 - result * result).conj()
