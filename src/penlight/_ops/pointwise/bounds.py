"""The larger or smaller of two elements, and clamping."""

from __future__ import annotations

from collections.abc import Callable

from penlight._core.dtypes import dtype, kind_of
from penlight._core.limits import finfo, iinfo
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import overflows, pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray, Spec
from penlight._ops.pointwise.common import ORDERED, places
from penlight._ops.pointwise.comparison import _where, ge, le


@primitive(pointwise("maximum", 2, kinds=ORDERED))
def maximum(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The larger of each pair, or NaN if either is."""
    return xp.maximum(input, other)


@primitive(pointwise("minimum", 2, kinds=ORDERED))
def minimum(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The smaller of each pair, or NaN if either is."""
    return xp.minimum(input, other)


@derivative(maximum, "input")
@derivative(minimum, "other")
@composite()
def _share_of_larger(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    """The gradient where `input` is the larger. A tie gives each side half."""
    return _where(input < other, 0, _where(input == other, grad / 2, grad))


@derivative(maximum, "other")
@derivative(minimum, "input")
def _(grad: Tensor, input: Tensor, other: Tensor) -> Tensor:
    return _share_of_larger(grad, other, input)


@primitive(pointwise("fmax", 2, kinds=ORDERED))
def fmax(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The larger of each pair; a NaN loses to any number."""
    return xp.fmax(input, other)


@derivative(fmax, "input", "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    first = (input >= other) | other.isnan()
    return _where(first, grad, 0), _where(first, 0, grad)


@primitive(pointwise("fmin", 2, kinds=ORDERED))
def fmin(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """The smaller of each pair; a NaN loses to any number."""
    return xp.fmin(input, other)


@derivative(fmin, "input", "other")
def _(grad: Tensor, input: Tensor, other: Tensor) -> tuple[Tensor, Tensor]:
    first = (input <= other) | other.isnan()
    return _where(first, grad, 0), _where(first, 0, grad)


def _clamp_rule(name: str, sides: tuple[int, ...], kinds: str = ORDERED) -> Callable[..., Spec]:
    """A side is 1 for a bound that raises elements, and -1 for one that lowers them."""
    common = pointwise(name, 1 + len(sides), kinds=kinds)

    def rule(input: Tensor, *bounds: Operand) -> Spec:
        spec = common(input, *bounds)
        for bound, side in zip(bounds, sides):
            if isinstance(bound, int | float):
                check_bound(name, bound, side, spec.dtype)
        return spec

    return rule


def check_bound(name: str, bound: float, side: int, type: dtype) -> None:
    """Refuses a bound that would wrap round, or that would make every element infinite."""
    wraps = kind_of(type) == "int" and not iinfo(type).min <= bound <= iinfo(type).max
    if wraps or (bound * side > 0 and overflows(bound, type)):
        raise RuntimeError(f"{name}: the bound {bound} is out of range for {type}; use a wider dtype")


@primitive(_clamp_rule("clamp_min", (1,)), inplace=places())
def clamp_min(xp: ArrayModule, input: PromotedArray, min: ArrayOperand) -> Array:
    """`input`, raised to `min` where it is less."""
    return xp.maximum(input, min)


@composite()
def _where_ordered(grad: Tensor, low: Operand, high: Operand) -> Tensor:
    return _where(le(low, high) if isinstance(low, Tensor) else ge(high, low), grad, 0)


@derivative(clamp_min, "input")
def _(grad: Tensor, input: Tensor, min: Operand) -> Tensor:
    return _where_ordered(grad, min, input)


@derivative(clamp_min, "min")
def _(grad: Tensor, input: Tensor, min: Tensor) -> Tensor:
    return _where(input < min, grad, 0)


@primitive(_clamp_rule("clamp_max", (-1,)), inplace=places())
def clamp_max(xp: ArrayModule, input: PromotedArray, max: ArrayOperand) -> Array:
    """`input`, lowered to `max` where it is more."""
    return xp.minimum(input, max)


@derivative(clamp_max, "input")
def _(grad: Tensor, input: Tensor, max: Operand) -> Tensor:
    return _where_ordered(grad, input, max)


@derivative(clamp_max, "max")
def _(grad: Tensor, input: Tensor, max: Tensor) -> Tensor:
    return _where(input > max, grad, 0)


@primitive(_clamp_rule("clamp", (1, -1), "int float"))
def _clamp(xp: ArrayModule, input: PromotedArray, min: ArrayOperand, max: ArrayOperand) -> Array:
    return xp.minimum(xp.maximum(input, min), max)


@derivative(_clamp, "input")
@composite()
def _clamp_backward(grad: Tensor, input: Tensor, min: Operand, max: Operand) -> Tensor:
    return _where((input >= min) & (input <= max), grad, 0)


@derivative(_clamp, "min")
def _(grad: Tensor, input: Tensor, min: Tensor, max: Operand) -> Tensor:
    return _where((input < min) & (min < max), grad, 0)


@derivative(_clamp, "max")
def _(grad: Tensor, input: Tensor, min: Operand, max: Tensor) -> Tensor:
    return _where((input > max) | (max < min), grad, 0)


@composite(places("clip"), inplace=places("clip"))
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`input`, kept between `min` and `max`. Where they cross, `max` wins."""
    if min is None and max is None:
        raise RuntimeError("clamp needs min, max or both")
    if min is None:
        return clamp_max(input, max)
    return clamp_min(input, min) if max is None else _clamp(input, min, max)


@primitive(pointwise("nan_to_num"))
def _nan_to_num(xp: ArrayModule, input: Array, nan: float, posinf: float, neginf: float) -> Array:
    return xp.nan_to_num(input, nan=nan, posinf=posinf, neginf=neginf)


@derivative(_nan_to_num, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return grad * input.isfinite()


@composite(inplace=places())
def nan_to_num(
    input: Tensor, nan: float | None = None, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replaces NaN and the infinities: by default with zero and the dtype's extreme finite values."""
    if not (input.is_floating_point() or input.is_complex()):
        return input.clone()
    largest = finfo(input.dtype).max
    given = zip((nan, posinf, neginf), (0.0, largest, -largest))
    return _nan_to_num(input, *(default if value is None else value for value, default in given))
