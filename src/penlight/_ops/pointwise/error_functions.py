"""The error function, and the normal distribution's functions."""

from __future__ import annotations

import math

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import floating, pointwise, widened
from penlight._dispatch.spec import Array, ArrayModule, PromotedArray
from penlight._ops.pointwise.common import ORDERED, by_element, unary
from penlight._ops.pointwise.comparison import _where

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@unary(special="erf", kinds=ORDERED)
def erf(xp: ArrayModule, input: PromotedArray) -> Array:
    """The error function."""
    return by_element(xp, math.erf, input)


@derivative(erf, "input")
@composite()
def _erf_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (_ERF_SLOPE * (-input.square()).exp())


@unary(special="erfc", kinds=ORDERED)
def erfc(xp: ArrayModule, input: PromotedArray) -> Array:
    """`1 - erf(input)`, accurate where that is small."""
    return by_element(xp, math.erfc, input)


@derivative(erfc, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return _erf_backward(-grad, input)


def _normal_quantiles(xp: ArrayModule, shares: Array) -> Array:
    from statistics import NormalDist

    inside = (shares > 0) & (shares < 1)
    limits = xp.where(shares == 0, -xp.inf, xp.where(shares == 1, xp.inf, xp.nan))
    return xp.where(inside, by_element(xp, NormalDist().inv_cdf, xp.where(inside, shares, 0.5)), limits)


@unary(special="erfinv", kinds=ORDERED, autocast="cuda:float32")
def erfinv(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse of `erf`."""
    size = xp.abs(input).astype(xp.float64)
    root = -_normal_quantiles(xp, (1 - size) / 2) / math.sqrt(2)
    # The subtraction lost the low digits of a small argument. A step of Newton's method restores them.
    refined = root - (by_element(xp, math.erf, root) - size) * xp.exp(root * root) / _ERF_SLOPE
    return xp.copysign(xp.where(size < 0.5, refined, root), input)


@derivative(erfinv, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (erfinv(input).square().exp() / _ERF_SLOPE)


@primitive(pointwise("erfcx", promote="float", kinds=ORDERED), "special")
def erfcx(xp: ArrayModule, input: PromotedArray) -> Array:
    """`exp(input ** 2) * erfc(input)`, which stays in range where its factors do not."""
    x = input.astype(xp.float64)
    fraction = x  # Laplace's continued fraction, which converges quickly for large arguments
    for depth in range(10, 0, -1):
        fraction = x + depth / 2 / fraction
    return xp.where(x > 15, _ERF_SLOPE / 2 / fraction, xp.exp(x * x) * by_element(xp, math.erfc, x))


@derivative(erfcx, "input")
def _(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return grad * (2 * input * result - _ERF_SLOPE)


@composite("special")
def ndtr(input: Tensor) -> Tensor:
    """The standard normal distribution's cumulative probability."""
    return (erfc(widened(input) * -math.sqrt(0.5)) / 2).to(floating(input.dtype))


@composite("special")
def log_ndtr(input: Tensor) -> Tensor:
    """`log(ndtr(input))`, accurate in both tails."""
    scaled = widened(input) * math.sqrt(0.5)
    in_tail = scaled < -1
    depth = _where(in_tail, -scaled, 0)
    tail = (erfcx(depth) / 2).log() - depth * depth
    rest = (erfc(_where(in_tail, 0, scaled)) / -2).log1p()
    return _where(in_tail, tail, rest).to(floating(input.dtype))


@primitive(pointwise("ndtri", promote="float", kinds=ORDERED), "special")
def ndtri(xp: ArrayModule, input: PromotedArray) -> Array:
    """The inverse of `ndtr`."""
    return _normal_quantiles(xp, input)


@derivative(ndtri, "input")
def _(grad: Tensor, result: Tensor) -> Tensor:
    return grad * (math.sqrt(2 * math.pi) * (result * result / 2).exp())
