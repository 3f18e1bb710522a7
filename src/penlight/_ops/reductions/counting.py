"""Distinct values, and how often values occur."""

from __future__ import annotations

from math import prod
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.shape.copies import _full
from penlight._ops.shape.joins import cat


@primitive(lambda rows: Spec(rows.shape[:1], dtypes.int64))
def _lexical_order(xp: ArrayModule, rows: Array) -> Array:
    return xp.lexsort(rows.T[::-1])


def _distinct(input: Tensor, sort: bool, return_inverse: bool, return_counts: bool, dim: int | None) -> Any:
    require_kind("unique", input.dtype, "bool int float")
    source, along = (input.reshape(-1), 0) if dim is None else (input, dim)
    count, slices = source.size(along), source.movedim(along, 0)
    width = prod(slices.shape[1:])
    if not width:
        raise RuntimeError(
            f"unique cannot compare the empty slices along dimension {dim} of {tuple(input.shape)}"
        )
    rows, order = slices.detach().reshape(count, width), None
    if sort:
        order = rows[:, 0].argsort() if width == 1 else _lexical_order(rows)
        rows = rows.index_select(0, order)
    changes = rows[1:] != rows[:-1]
    starts = cat([changes.new_ones(min(count, 1)), changes[:, 0] if width == 1 else changes.any(1)])
    firsts = starts.nonzero()[:, 0]
    results = [source.index_select(along, firsts if order is None else order[firsts])]
    if return_inverse:
        runs = starts.cumsum(0).sub_(1)
        inverse = runs if order is None else runs.scatter(0, order, runs)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(cat([firsts[1:], firsts.new_full((min(count, 1),), count)]).sub_(firsts))
    return results[0] if len(results) == 1 else tuple(results)


@composite()
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements or slices, always in order. On request, where each one went and the counts."""
    return _distinct(input, True, return_inverse, return_counts, dim)


@composite()
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like `unique`, but it merges only neighbours, and does not sort."""
    return _distinct(input, False, return_inverse, return_counts, dim)


@composite()
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2, ... occurs in a vector, or the sum of the `weights` at those places."""
    require_kind("bincount", input.dtype, "int")
    if input.ndim != 1 or (weights is not None and weights.shape != input.shape):
        raise RuntimeError(
            f"bincount needs a vector, and as many weights; the input's shape is {tuple(input.shape)}"
        )
    if minlength < 0 or (len(input) and input.min() < 0):
        raise RuntimeError("bincount takes no negative values and no negative minlength")
    if weights is None or not len(input):
        weights = _full((), 1, dtypes.int64, input.device).expand(input.shape)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    bins = max(minlength, input.max().item() + 1 if len(input) else 0)
    return _full((bins,), 0, weights.dtype, input.device).index_add_(0, input.long(), weights)
