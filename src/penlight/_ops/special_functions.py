"""The error function, the gamma function and their relatives."""

from __future__ import annotations

import math

from penlight._backends.portable import Array, ArrayModule, PromotedArray
from penlight._ops._elementwise import ORDERED, by_element, unary
from penlight._ops.registry import derivative
from penlight._tensor import Tensor

_ERF_SLOPE = 2 / math.sqrt(math.pi)


@unary(special="erf", kinds=ORDERED)
def erf(xp: ArrayModule, input: PromotedArray) -> Array:
    """The error function."""
    return by_element(xp, math.erf, input)


@derivative(erf, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (_ERF_SLOPE * (-input.square()).exp())
