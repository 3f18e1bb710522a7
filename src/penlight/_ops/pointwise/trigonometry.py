"""Circular and hyperbolic functions, and their inverses."""

from __future__ import annotations

import math

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, require_kind
from penlight._dispatch.spec import Array, ArrayModule, PromotedArray
from penlight._ops.pointwise.common import ORDERED, places, unary
from penlight._ops.pointwise.comparison import _where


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


@unary(autocast="cuda:float32")
def tan(xp: ArrayModule, input: PromotedArray) -> Array:
    """The tangent."""
    return xp.tan(input)


@derivative(tan, "input")
def _(grad: Tensor, result: Tensor) -> Tensor:
    return grad * (1 + result * result).conj()


@unary("arcsin", autocast="cuda:float32")
def asin(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse sine."""
    return xp.arcsin(input)


@derivative(asin, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (1 - input * input).rsqrt().conj()


@unary("arccos", autocast="cuda:float32")
def acos(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse cosine."""
    return xp.arccos(input)


@derivative(acos, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return -grad * (1 - input * input).rsqrt().conj()


@unary("arctan")
def atan(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse tangent."""
    return xp.arctan(input)


@derivative(atan, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / (1 + input * input).conj()


@primitive(
    pointwise("atan2", 2, promote="float", kinds=ORDERED),
    places("arctan2"),
    inplace=True,
    autocast="cuda:widest",
)
def atan2(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The angle of the point whose x is `other` and whose y is `input`."""
    return xp.arctan2(input, other)


@derivative(atan2, "input", "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    squares = input * input + other * other
    scaled = _where(squares == 0, 0, grad / squares)
    return scaled * other, -scaled * input


@unary(autocast="cuda:float32")
def sinh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The hyperbolic sine."""
    return xp.sinh(input)


@derivative(sinh, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * cosh(input).conj()


@unary(autocast="cuda:float32")
def cosh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The hyperbolic cosine."""
    return xp.cosh(input)


@derivative(cosh, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * sinh(input).conj()


@unary("arcsinh")
def asinh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse hyperbolic sine."""
    return xp.arcsinh(input)


@derivative(asinh, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (input * input + 1).rsqrt().conj()


@unary("arccosh")
def acosh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse hyperbolic cosine."""
    return xp.arccosh(input)


@derivative(acosh, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    if input.is_complex():  # the root of the product would be on the wrong branch in the left half-plane
        return grad * ((input + 1).rsqrt() * (input - 1).rsqrt()).conj()
    return grad * (input * input - 1).rsqrt()


@unary("arctanh")
def atanh(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse hyperbolic tangent."""
    return xp.arctanh(input)


@derivative(atanh, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad / (1 - input * input).conj()


@unary(special="sinc")
def sinc(xp: ArrayModule, input: PromotedArray) -> Array:
    """`sin(pi * input) / (pi * input)`, and 1 at zero."""
    return xp.sinc(input)


@derivative(sinc, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    # Near zero the exact slope cancels, and its series takes over.
    angle = math.pi * input
    near_zero = angle.abs() < 0.01
    series = math.pi * angle * (angle**2 / 30 - angle**4 / 840 - 1 / 3)
    exact = (cos(angle) - sinc(input)) / _where(near_zero, 1, input)
    return grad * _where(near_zero, series, exact).conj()


@composite(inplace=places())
def deg2rad(input: Tensor) -> Tensor:
    """Degrees in radians."""
    require_kind("deg2rad", input.dtype, ORDERED)
    return input * (math.pi / 180)


@composite(inplace=places())
def rad2deg(input: Tensor) -> Tensor:
    """Radians in degrees."""
    require_kind("rad2deg", input.dtype, ORDERED)
    return input * (180 / math.pi)
