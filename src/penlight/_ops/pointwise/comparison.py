"""Elementwise comparisons, and choices made by them."""

from __future__ import annotations

from math import inf
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import can_cast, check_fill, floating, pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.pointwise.common import ORDERED, places
from penlight._ops.shape.copies import _full


@primitive(pointwise("eq", 2, promote="compare"), inplace=True)
def eq(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input == other`."""
    return input == other


@primitive(pointwise("ne", 2, promote="compare"), places("not_equal"), inplace=True)
def ne(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input != other`."""
    return input != other


@primitive(pointwise("lt", 2, promote="compare", kinds=ORDERED), places("less"), inplace=True)
def lt(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input < other`."""
    return input < other


@primitive(pointwise("le", 2, promote="compare", kinds=ORDERED), places("less_equal"), inplace=True)
def le(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input <= other`."""
    return input <= other


@primitive(pointwise("gt", 2, promote="compare", kinds=ORDERED), places("greater"), inplace=True)
def gt(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input > other`."""
    return input > other


@primitive(pointwise("ge", 2, promote="compare", kinds=ORDERED), places("greater_equal"), inplace=True)
def ge(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """`input >= other`."""
    return input >= other


@primitive(pointwise("where", 3))
def _where(xp: ArrayModule, condition: Array, input: ArrayOperand, other: ArrayOperand) -> Array:
    return xp.where(condition, input, other)


@derivative(_where, "input")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return _where(condition, grad, 0)


@derivative(_where, "other")
def _(grad: Tensor, condition: Tensor) -> Tensor:
    return _where(condition, 0, grad)


def _check_numbers(*choices: Operand) -> None:
    common = _C.result_type(choices)
    for choice in choices:
        if isinstance(choice, int | float):
            check_fill(choice, common, count=1)


@composite("torch")
def where(condition: Tensor, input: Operand | None = None, other: Operand | None = None) -> Any:
    """`input` where `condition` holds, and `other` elsewhere. Alone, the indices at which it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    if input is None or other is None:
        raise TypeError("where needs both input and other, or neither")
    if condition.dtype is not dtypes.bool:
        if condition.dtype is not dtypes.uint8:
            raise RuntimeError(f"where needs a bool condition, but got one of {condition.dtype}")
        condition = condition != 0
    for choice in (input, other):
        if isinstance(choice, float):
            if 3e38 < abs(choice) < inf:  # only float32 refuses one
                _check_numbers(input, other)
        elif isinstance(choice, int) and not 0 <= choice < 128:  # which every dtype holds
            _check_numbers(input, other)
    return _where(condition, input, other)


@composite("Tensor:where")
def _where_method(input: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where `condition` holds, and `other` elsewhere."""
    return where(condition, input, other)


@composite(inplace=True)
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """`input` with `value` wherever `mask` holds."""
    if mask.dtype is not dtypes.bool:
        raise RuntimeError(f"masked_fill needs a bool mask, but got one of {mask.dtype}")
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(f"masked_fill needs a number or a 0-d tensor, not shape {tuple(value.shape)}")
    if isinstance(value, Tensor) and can_cast(value.dtype, input.dtype):
        filler = value.to(input.dtype)
    else:
        number = value.item() if isinstance(value, Tensor) else value
        check_fill(number, input.dtype)
        filler = _full((), number, input.dtype, input.device)
    return _where(mask, filler, input).contiguous()


@primitive(pointwise("isnan", promote="compare"))
def isnan(xp: ArrayModule, input: Array) -> Array:
    """Which elements are NaN."""
    return xp.isnan(input)


@primitive(pointwise("isinf", promote="compare"))
def isinf(xp: ArrayModule, input: Array) -> Array:
    """Which elements are infinite."""
    return xp.isinf(input)


@primitive(pointwise("isfinite", promote="compare"))
def isfinite(xp: ArrayModule, input: Array) -> Array:
    """Which elements are neither infinite nor NaN."""
    return xp.isfinite(input)


@primitive(pointwise("isposinf", promote="compare", kinds=ORDERED))
def isposinf(xp: ArrayModule, input: Array) -> Array:
    """Which elements are positive infinity."""
    return xp.isposinf(input)


@primitive(pointwise("isneginf", promote="compare", kinds=ORDERED))
def isneginf(xp: ArrayModule, input: Array) -> Array:
    """Which elements are negative infinity."""
    return xp.isneginf(input)


@primitive(pointwise("isreal", promote="compare"))
def isreal(xp: ArrayModule, input: Array) -> Array:
    """Which elements have no imaginary part."""
    return xp.isreal(input)


@composite()
def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Where `|input - other| <= atol + rtol * |other|`. An infinity is close only to itself."""
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose needs tensors of one dtype, but got {input.dtype} and {other.dtype}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(f"isclose needs tolerances of zero or more, but got rtol={rtol} and atol={atol}")
    close = input == other
    if equal_nan:
        close |= isnan(input) & isnan(other)
    if rtol == 0 and atol == 0:
        return close
    input, other = (tensor.detach().to(floating(tensor.dtype)) for tensor in (input, other))
    error = (input - other).abs()
    return close | (isfinite(error) & (error <= atol + (rtol * other).abs()))


@composite()
def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds everywhere."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


@composite(tags="whole")
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same values."""
    return input.shape == other.shape and bool((input == other).all())
