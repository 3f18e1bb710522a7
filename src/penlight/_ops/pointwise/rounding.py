"""Rounding, and the steps between floating-point numbers."""

from __future__ import annotations

from penlight._core import dtypes
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, require_kind, widened
from penlight._dispatch.spec import Array, ArrayModule, PromotedArray
from penlight._ops.pointwise.common import common_type, places, unary
from penlight._ops.pointwise.comparison import _where
from penlight._ops.shape.copies import zero_gradient

_NUMBERS = "int float"


@unary(promote="common", kinds=_NUMBERS)
def floor(xp: ArrayModule, input: Array) -> Array:
    """Rounds down."""
    return xp.floor(input) if input.dtype.kind == "f" else input


@unary(promote="common", kinds=_NUMBERS)
def ceil(xp: ArrayModule, input: Array) -> Array:
    """Rounds up."""
    return xp.ceil(input) if input.dtype.kind == "f" else input


@unary("fix", promote="common", kinds=_NUMBERS)
def trunc(xp: ArrayModule, input: Array) -> Array:
    """Rounds towards zero."""
    return xp.trunc(input) if input.dtype.kind == "f" else input


@primitive(pointwise("round", kinds=_NUMBERS))
def _round(xp: ArrayModule, input: Array) -> Array:
    return xp.rint(input) if input.dtype.kind == "f" else input


for _op in (floor, ceil, trunc, _round):
    derivative(_op, "input")(zero_gradient)


@composite(places(special="round"), inplace=places())
def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places. A tie goes to the even neighbour."""
    if decimals == 0:
        return _round(input)
    require_kind("round with decimals", input.dtype, "float")
    wide, scale = widened(input), float(f"1e{abs(decimals)}")
    return (_round(wide * scale) / scale if decimals > 0 else _round(wide / scale) * scale).to(input.dtype)


@unary(promote="common", kinds="float")
def frac(xp: ArrayModule, input: Array) -> Array:
    """What `trunc` takes away."""
    return input - xp.trunc(input)


@derivative(frac, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@primitive(pointwise("nextafter", 2, kinds="float"))
def _nextafter(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    return xp.nextafter(input, other)


@derivative(_nextafter, "input")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return _where(input == other, 0, grad)


derivative(_nextafter, "other")(zero_gradient)


@composite(inplace=True)
def nextafter(input: Tensor, other: Tensor) -> Tensor:
    """The closest number to `input` that the dtype has in the direction of `other`."""
    type = common_type(input, other)
    if type not in HALVES:
        return _nextafter(input, other)
    # A step in float32 would round back, so it only gives the direction of a step in the 16 bits.
    input, other = input.to(type), other.to(type)
    nudged = _nextafter(widened(input), widened(other))
    start = nudged.detach().to(type)
    outward = (nudged.abs() - start.abs().float()).sign().to(dtypes.int16)
    stepped = (start.view(dtypes.int16) + outward).view(type)
    result = nudged.to(type)
    result.detach().copy_(stepped)  # the value changes, and the history stays
    return result
