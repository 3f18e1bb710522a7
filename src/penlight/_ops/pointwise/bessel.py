"""Bessel functions, and Airy's. SciPy defines most of them, but the CPU has loops of its own."""

from __future__ import annotations

import math
from typing import Any

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, PromotedArray
from penlight._ops.pointwise.common import ORDERED, from_scipy, places

# With this many terms, the power series below the switch and the asymptotic one above it fill a float64.
_SWITCH, _TERMS = 25, 45
_FAR_FOR_AIRY = 1e6


@primitive(pointwise("a Bessel function", promote="float", kinds=ORDERED))
def _modified_bessel(xp: ArrayModule, input: PromotedArray, order: int, scaled: bool) -> Array:
    size = xp.abs(input).astype(xp.float64)
    small, large = xp.minimum(size, _SWITCH), xp.maximum(size, _SWITCH)
    near = far = 1
    for k in range(_TERMS, 0, -1):
        near = 1 + near * small * small / (4 * k * (k + order))
        far = 1 + far * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k * large)
    near = near * (small / 2) ** order / math.factorial(order)
    far = far / xp.sqrt(2 * math.pi * large)
    near, far = (near * xp.exp(-small), far) if scaled else (near, far * xp.exp(large))
    return xp.where(size < _SWITCH, near, far) * xp.copysign(1, input) ** order


@derivative(_modified_bessel, "input")
def _(grad: Tensor, input: Tensor, order: int, scaled: bool) -> Tensor:
    below, above = (_modified_bessel(input, abs(order + step), scaled) for step in (-1, 1))
    slope = (below + above) / 2
    return grad * (slope - input.sign() * _modified_bessel(input, order, True) if scaled else slope)


@composite(places(special="i0"), inplace=places())
def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return _modified_bessel(input, 0, False)


@composite("special")
def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return _modified_bessel(input, 1, False)


@composite("special")
def i0e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i0(input)`, which stays in range where its factors do not."""
    return _modified_bessel(input, 0, True)


@composite("special")
def i1e(input: Tensor) -> Tensor:
    """`exp(-abs(input)) * i1(input)`, which stays in range where its factors do not."""
    return _modified_bessel(input, 1, True)


@composite("special")
def modified_bessel_i0(input: Tensor) -> Tensor:
    """`i0`, with no gradient."""
    return i0(input.detach())


@composite("special")
def modified_bessel_i1(input: Tensor) -> Tensor:
    """`i1`, with no gradient."""
    return i1(input.detach())


@primitive(pointwise("spherical_bessel_j0", promote="float", kinds=ORDERED))
def _sine_ratio(xp: ArrayModule, input: PromotedArray) -> Array:
    return xp.where(input == 0, 1, xp.where(xp.isinf(input), 0, xp.sin(input) / input))


@composite("special")
def spherical_bessel_j0(input: Tensor) -> Tensor:
    """`sin(input) / input`, and its limits at zero and infinity. It has no gradient."""
    return _sine_ratio(input.detach())


@primitive(pointwise("a Bessel function", promote="float", kinds=ORDERED), needs="host")
def _by_scipy(xp: ArrayModule, input: PromotedArray, name: Any, scipy_name: Any) -> Array:
    function, x = from_scipy(name, scipy_name), input.astype(xp.float64)
    if scipy_name != "airy":
        return function(x)
    values = function(x)[0]  # it gives both functions, and their slopes
    if not (is_far := abs(x) > _FAR_FOR_AIRY).any():
        return values
    depth = xp.sqrt(-x)  # there SciPy gives NaN, and the first asymptotic term is enough
    far = xp.where(x > 0, 0 * x, xp.sin(2 / 3 * depth**3 + math.pi / 4) / xp.sqrt(math.pi * depth))
    return xp.where(is_far, far, values)


def _define(name: str, scipy_name: str, what: str) -> Op:
    @named(name, f"{what}. It has no gradient.", "special")
    def function(input: Tensor) -> Tensor:
        return _by_scipy(input.detach(), name, scipy_name)

    return function


_define("airy_ai", "airy", "Airy's function of the first kind")
for _n in (0, 1):
    _define(f"bessel_j{_n}", f"j{_n}", f"The Bessel function of the first kind and order {_n}")
    _define(f"bessel_y{_n}", f"y{_n}", f"The Bessel function of the second kind and order {_n}")
    _define(
        f"modified_bessel_k{_n}", f"k{_n}", f"The modified Bessel function of the second kind, order {_n}"
    )
    _define(f"scaled_modified_bessel_k{_n}", f"k{_n}e", f"`exp(input) * modified_bessel_k{_n}(input)`")
