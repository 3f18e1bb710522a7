"""The classical orthogonal polynomials, each by its three-term recurrence."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import named, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand
from penlight._ops.pointwise.common import ORDERED

# Gives the polynomial of degree k + 1 from (x, k, that of degree k, that of degree k - 1).
Step: TypeAlias = Callable[[Array, int, Array, Array], Array]
STEPS: dict[str, Step] = {}


@primitive(pointwise("a polynomial", 2, promote="float", kinds=ORDERED))
def _by_recurrence(xp: ArrayModule, x: ArrayOperand, n: ArrayOperand, name: str) -> Array:
    x, n = xp.broadcast_arrays(x.astype(xp.float64), xp.where(n < 2.0**63, xp.trunc(n), -1))
    previous, current, degree = xp.zeros_like(x), xp.ones_like(x), 0
    result = xp.where(n < 0, 0.0, 1.0)
    while ((n > degree) & ~xp.isnan(result)).any():
        previous, current = current, STEPS[name](x, degree, current, previous)
        result = xp.where(n > degree, current, result)
        degree += 1
    return result


def _define(name: str, what: str, step: Step) -> Op:
    doc = f"{what} of degree `n`, at `x`. A negative degree gives zero. It has no gradient."
    STEPS[name] = step

    @named(name, doc, "special")
    def polynomial(x: Operand, n: Operand) -> Tensor:
        return _by_recurrence(
            *(value.detach() if isinstance(value, Tensor) else value for value in (x, n)), name
        )

    return polynomial


def _define_chebyshev(letter: str, kind: str, slope: int, offset: int) -> None:
    """The four kinds differ only in the polynomial of degree 1, which is `slope * x + offset`."""

    def step(x: Array, k: int, p: Array, q: Array) -> Array:
        return 2 * x * p - q if k else slope * x + offset

    name, what = f"chebyshev_polynomial_{letter}", f"Chebyshev's polynomial of the {kind} kind"
    _define(name, what, step)
    _define(f"shifted_{name}", f"{what}, shifted to [0, 1],", lambda x, k, p, q: step(2 * x - 1, k, p, q))


_define_chebyshev("t", "first", 1, 0)
_define_chebyshev("u", "second", 2, 0)
_define_chebyshev("v", "third", 2, -1)
_define_chebyshev("w", "fourth", 2, 1)
_define("hermite_polynomial_h", "The physicists' Hermite polynomial", lambda x, k, p, q: 2 * (x * p - k * q))
_define("hermite_polynomial_he", "The probabilists' Hermite polynomial", lambda x, k, p, q: x * p - k * q)
_define(
    "laguerre_polynomial_l",
    "Laguerre's polynomial",
    lambda x, k, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_define(
    "legendre_polynomial_p",
    "Legendre's polynomial",
    lambda x, k, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
)
