"""Statistics that pick elements by their rank."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes, return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, keep_out_apart, primitive
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.rules import require_kind, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.indexing.scatters import gather
from penlight._ops.indexing.sorting import length_along, sorted_order
from penlight._ops.shape.copies import _full

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


def _candidates(name: str, input: Tensor, dim: int) -> Tensor:
    """The input with at least one dimension, and something to pick along `dim`."""
    if not length_along(input, dim):
        raise IndexError(f"{name} has nothing to pick from: dimension {dim} of {tuple(input.shape)} is empty")
    return input if input.ndim else input.view(1)


def _picked(input: Tensor, dim: int, indices: Tensor, keepdim: bool) -> tuple[Tensor, Tensor]:
    values = gather(input, dim, indices)
    return (values, indices) if keepdim and input.ndim else (values.squeeze(dim), indices.squeeze(dim))


@composite()
def _index_at_rank(input: Tensor, dim: int, ranks: Tensor) -> Tensor:
    """The index that a stable sort puts at each line's rank. `ranks` has the size 1 along `dim`."""
    return gather(sorted_order(input, dim, False), dim, ranks)


@composite()
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> return_types.kthvalue:
    """The `k`-th smallest value along `dim`, counted from 1, and its index."""
    require_kind("kthvalue", input.dtype, "int float")
    candidates = _candidates("kthvalue", input, dim)
    if not 1 <= k <= candidates.size(dim):
        raise RuntimeError(f"kthvalue: k must be from 1 to {candidates.size(dim)}, but it is {k}")
    ranks = _full(candidates.narrow(dim, 0, 1).shape, k - 1, dtypes.int64, input.device)
    indices = _index_at_rank(candidates.detach(), dim, ranks)
    return return_types.kthvalue(*_picked(input, dim, indices, keepdim))


keep_out_apart(kthvalue)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Any:
    require_kind(name, input.dtype, "int float")
    if dim is None:
        return _median_of_all(name, input)
    candidates = _candidates(name, input, dim)
    numbers, size = (candidates == candidates).sum(dim, keepdim=True), candidates.size(dim)
    rank = (numbers - 1).clamp(min=0) // 2
    if name == "median":  # the first NaN ranks right after the numbers
        rank = rank.where(numbers == size, numbers)
    indices = _index_at_rank(candidates.detach(), dim, rank)
    return getattr(return_types, name)(*_picked(input, dim, indices, keepdim))


def _median_of_all(name: str, input: Tensor) -> Tensor:
    if not input.numel():
        return (input.sum() + float("nan")).to(input.dtype)
    middle = _median(name, input.detach().reshape(-1), 0, False).values
    if not will_differentiate(input):
        return middle
    # Elements that equal the median share its gradient, as those that equal a maximum do.
    return input.where((input == middle) | (input.isnan() & middle.isnan()), float("-inf")).max()


@composite()
def median(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """The middle value, or the lower of the two; NaN if there is one. With `dim`, also its index."""
    return _median("median", input, dim, keepdim)


@composite()
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
    return _median("nanmedian", input, dim, keepdim)


def _mode_rule(input: Tensor, dim: int) -> Spec:
    require_kind("mode", input.dtype, "bool int float")
    return Spec((*input.shape[:dim], 1, *input.shape[dim + 1 :]), dtypes.int64)


@primitive(_mode_rule, batching="along")
def _mode_index(xp: ArrayModule, input: Array, dim: int) -> Array:
    rows = xp.moveaxis(input, dim, -1)
    rows = rows.astype(xp.int8) if rows.dtype.kind == "b" else rows  # NumPy would sort true by its byte
    order, ranks = xp.argsort(rows, kind="stable"), xp.arange(rows.shape[-1])
    ordered = xp.take_along_axis(rows, order, -1)
    run_starts = xp.maximum.accumulate(xp.where(ordered != xp.roll(ordered, 1, -1), ranks, 0), -1)
    longest_run_end = xp.argmax(ranks - run_starts, -1, keepdims=True)
    return xp.moveaxis(xp.take_along_axis(order, longest_run_end, -1), -1, dim)


@composite()
def mode(input: Tensor, dim: int = -1, keepdim: bool = False) -> return_types.mode:
    """The smallest of the most frequent values along `dim`, and its last index."""
    indices = _mode_index(_candidates("mode", input, dim), wrap_dim(dim, input.ndim))
    return return_types.mode(*_picked(input, dim, indices, keepdim))


def _fractions(name: str, input: Tensor, q: Tensor | float) -> Tensor:
    if input.dtype not in (dtypes.float32, dtypes.float64) or not input.numel():
        raise RuntimeError(
            f"{name} needs float32 or float64 elements, but got {input.numel()} of {input.dtype}"
        )
    fractions = q if isinstance(q, Tensor) else _full((), q, input.dtype, input.device)
    if fractions.ndim > 1 or fractions.dtype is not input.dtype:
        raise RuntimeError(f"{name}: q must be a number, or a vector of {input.dtype} like the input")
    if not fractions.is_meta and not ((fractions >= 0) & (fractions <= 1)).all():
        raise RuntimeError(f"{name}: q must be from 0 to 1, but got {fractions.tolist()}")
    return fractions


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    fractions = _fractions(name, input, q)
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {_INTERPOLATIONS}, not {interpolation!r}")
    rows = input.reshape(-1) if dim is None else _candidates(name, input, dim).movedim(dim, -1)
    selects = fractions.numel() == 1 and rows.is_cpu  # which is quicker than a sort
    ordered, last = rows if selects else rows.sort().values, rows.shape[-1] - 1
    numbers = (rows == rows).sum(-1, keepdim=True)
    ranks = fractions.reshape(-1) * (numbers - 1).clamp(min=0)
    if name == "quantile":  # a NaN ranks last
        ranks = ranks.where(numbers > last, last)

    def at(whole: Tensor) -> Tensor:
        places = whole.long().clamp(max=last)
        return gather(ordered, -1, _index_at_rank(rows.detach(), -1, places) if selects else places)

    if interpolation in ("linear", "midpoint"):
        weight = ranks - ranks.detach().floor() if interpolation == "linear" else 0.5
        result = at(ranks).lerp(at(ranks.ceil()), weight)
    else:
        rounded = {"lower": ranks.floor, "higher": ranks.ceil, "nearest": ranks.round}[interpolation]
        result = at(rounded())
    reduced = range(input.ndim) if dim is None else (wrap_dim(dim, input.ndim),)
    shape = [
        1 if axis in reduced else size
        for axis, size in enumerate(input.shape)
        if keepdim or axis not in reduced
    ]
    return result.movedim(-1, 0).reshape((*fractions.shape, *shape))


@composite(autocast="cpu:float32")
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value a fraction `q` of the way through the sorted input. A vector `q` adds a first dimension."""
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@composite(autocast="cpu:float32")
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """`quantile` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)
