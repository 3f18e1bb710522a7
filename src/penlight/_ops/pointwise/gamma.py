"""The logarithm of the gamma function, its derivatives, and the incomplete gamma and zeta functions."""

from __future__ import annotations

import math

from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import floating, pointwise, require_kind, widened
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.pointwise.common import ORDERED, by_element, from_scipy, places, tensor_like, unary

# B(2), B(4), ...: enough terms of Stirling's series for float64, from _SERIES_START up.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6)
_SERIES_START = 12
_LARGEST_ORDER = 170  # the next factorial overflows


def _log_gamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or too large a result
        return math.inf


@unary(special="gammaln", kinds=ORDERED)
def lgamma(xp: ArrayModule, input: PromotedArray) -> Array:
    """The logarithm of the gamma function's magnitude."""
    return by_element(xp, _log_gamma, input)


@derivative(lgamma, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * _polygamma(input, 0)


def _polygamma_of_positive(xp: ArrayModule, x: Array, n: int) -> Array:
    """Steps up by the recurrence to where Stirling's series is accurate."""
    steps = _SERIES_START + n
    far = x + steps
    total = -xp.log(far) if n == 0 else far**-n / n
    total = total + far ** (-n - 1) / 2
    for at, bernoulli in enumerate(_BERNOULLI, 1):
        total = total + bernoulli * math.comb(2 * at + n - 1, n) / (2 * at) * far ** (-n - 2 * at)
    for step in reversed(range(steps)):
        total = total + (x + step) ** (-n - 1)
    return (-1) ** (n + 1) * float(math.factorial(n)) * total


def _cotangent_derivative(xp: ArrayModule, x: Array, n: int) -> Array:
    """The n-th derivative of pi cot(pi x), which is a polynomial in the cotangent."""
    from numpy.polynomial import Polynomial

    polynomial = Polynomial([0, math.pi])
    for _ in range(n):
        polynomial = polynomial.deriv() * Polynomial([-math.pi, 0, -math.pi])
    cotangent, (total, *lower) = 1 / xp.tan(math.pi * (x - xp.rint(x))), polynomial.coef[::-1].tolist()
    for coefficient in lower:
        total = total * cotangent + coefficient
    return total


@primitive(pointwise("polygamma", promote="float", kinds=ORDERED))
def _polygamma(xp: ArrayModule, input: PromotedArray, n: int) -> Array:
    x = input.astype(xp.float64)
    negative = x < 0
    direct = _polygamma_of_positive(xp, xp.where(negative, 1 - x, x), n)
    reflected = (-1) ** n * direct - _cotangent_derivative(xp, x, n)
    pole = xp.nan if n == 0 else (-1) ** (n + 1) * xp.inf
    at_zero = xp.copysign(xp.inf, -x) if n == 0 else pole
    return xp.where(x == 0, at_zero, xp.where(negative, xp.where(x % 1 == 0, pole, reflected), direct))


@derivative(_polygamma, "input")
def _(grad: Tensor, input: Tensor, n: int) -> Tensor:
    return grad * polygamma(n + 1, input)


@composite(places(special="digamma") + " special:psi", inplace=True)
def digamma(input: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return _polygamma(input, 0)


@composite("torch special")
def polygamma(n: int, input: Tensor) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    if not 0 <= n <= _LARGEST_ORDER:
        raise RuntimeError(f"polygamma needs an order from 0 to {_LARGEST_ORDER}, but got {n}")
    return _polygamma(input, n)


@composite("Tensor:polygamma", inplace=True)
def _polygamma_method(input: Tensor, n: int) -> Tensor:
    """The `n`-th derivative of `digamma`."""
    return polygamma(n, input)


@composite(places(special="multigammaln"), inplace=True)
def mvlgamma(input: Tensor, p: int) -> Tensor:
    """The logarithm of the gamma function of `p` dimensions."""
    require_kind("mvlgamma", input.dtype, "int float")
    if p < 1:
        raise RuntimeError(f"mvlgamma needs at least one dimension, but got p={p}")
    wide = widened(input)
    total = sum((lgamma(wide - step / 2) for step in range(1, p)), lgamma(wide))
    return (total + p * (p - 1) / 4 * math.log(math.pi)).to(floating(input.dtype))


@primitive(pointwise("igamma", 2, kinds="float"), places(special="gammainc"), inplace=True, needs="host")
def igamma(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The share of the gamma distribution of shape `input` that lies below `other`."""
    return from_scipy("igamma", "gammainc")(input, other)


@primitive(pointwise("igammac", 2, kinds="float"), places(special="gammaincc"), inplace=True, needs="host")
def igammac(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """`1 - igamma(input, other)`, accurate where that is small."""
    return from_scipy("igammac", "gammaincc")(input, other)


@derivative(igamma, "other")
def _igamma_backward(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return grad * ((input - 1) * other.log() - other - lgamma(input)).exp()


@derivative(igammac, "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return _igamma_backward(-grad, input, other)


@primitive(pointwise("zeta", 2, promote="float", kinds=ORDERED), "special", needs="host")
def zeta(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """Hurwitz's zeta function: the sum of `(other + k) ** -input` over k = 0, 1, ... It needs SciPy."""
    return from_scipy("zeta", "zeta")(input, other)


@derivative(zeta, "other")
def _(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    power = tensor_like(input, grad)
    return -grad * power * zeta(power + 1, other)
