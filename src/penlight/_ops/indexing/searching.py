"""Ops that find where values are."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes
from penlight._core.dtypes import kind_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.rules import comparison_type, require_kind
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, Spec
from penlight._ops.shape.copies import _full


@primitive(lambda input: Spec(None, dtypes.int64))
def argwhere(xp: ArrayModule, input: Array) -> Array:
    """The indices of the elements that are not zero, a row for each."""
    return xp.argwhere(input)


@composite()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a vector for each dimension."""
    return argwhere(input if input.ndim else input.view(1)).unbind(1) if as_tuple else argwhere(input)


@composite()
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    """`nonzero`, cut or filled up to `size` rows."""
    result = _full((size, input.ndim), fill_value, dtypes.int64, input.device)
    if not input.is_meta:
        found = argwhere(input)[:size]
        result[: len(found)] = found
    return result


@composite("torch")
def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """The coordinates in `shape`, a tensor for each dimension, of positions in the flattened shape."""
    require_kind("unravel_index", indices.dtype, "int", TypeError)
    if min(shape, default=0) < 0:
        raise ValueError(f"unravel_index: sizes must be 0 or more, but got {shape}")
    rest, coordinates = indices.long(), []
    for size in reversed(shape):
        coordinates.append(rest % size)
        rest = rest // size
    return tuple(reversed(coordinates))


def _searchsorted_rule(sequence: Tensor, values: Operand, right: bool, out_int32: bool) -> Spec:
    shape = tuple(values.shape) if isinstance(values, Tensor) else ()
    if sequence.ndim != 1 and (not shape or not sequence.ndim or sequence.shape[:-1] != shape[:-1]):
        raise RuntimeError(
            f"searchsorted needs a sorted vector, or a sorted row for each row of the values; "
            f"got the shapes {tuple(sequence.shape)} and {shape}"
        )
    common = comparison_type([sequence, values])
    require_kind("searchsorted", common, "int float")
    return Spec(shape, dtypes.int32 if out_int32 else dtypes.int64, operands=common)


@primitive(_searchsorted_rule)
def _searchsorted(
    xp: ArrayModule, sequence: ArrayOperand, values: ArrayOperand, right: bool, out_int32: bool
) -> Array:
    side = "right" if right else "left"
    if sequence.ndim == 1:
        return xp.searchsorted(sequence, values, side)
    rows = [xp.searchsorted(sequence[row], values[row], side) for row in xp.ndindex(sequence.shape[:-1])]
    return xp.stack(rows).reshape(values.shape)


@composite("torch")
def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the rows of `sorted_sequence`: before its equals, or with `right` after.

    `sorter` holds the indices that sort a sequence which is not in order.
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(
            f"searchsorted: side must be 'left' or 'right' and agree with {right=}, not {side!r}"
        )
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape:
            raise RuntimeError(f"searchsorted: the sorter must have the shape {tuple(sorted_sequence.shape)}")
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    return _searchsorted(sorted_sequence, input, right or side == "right", out_int32)


@composite("torch")
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False) -> Tensor:
    """How many of the rising `boundaries` are below each value, or with `right` not above it."""
    if boundaries.ndim != 1:
        raise RuntimeError(f"bucketize needs a vector of boundaries, not the shape {tuple(boundaries.shape)}")
    return _searchsorted(boundaries, input, right, out_int32)


def _isin_rule(elements: Operand, test_elements: Operand, assume_unique: bool, invert: bool) -> Spec:
    common = comparison_type([elements, test_elements])
    if kind_of(common) in ("bool", "complex"):
        raise RuntimeError(f"isin takes integers and floating-point numbers, not {common}")
    return Spec(getattr(elements, "shape", ()), dtypes.bool, operands=common)


@primitive(_isin_rule, "torch")
def isin(
    xp: ArrayModule,
    elements: ArrayOperand,
    test_elements: ArrayOperand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Array:
    """Whether each of `elements` is among `test_elements`."""
    return xp.isin(elements, test_elements, invert=invert)
