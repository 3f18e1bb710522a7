"""Sorts. NaN ranks above every number."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.rules import require_kind, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.indexing.scatters import gather


def _ranking_rule(input: Tensor, dim: int, descending: bool, count: int) -> Spec:
    require_kind("sorting", input.dtype, "bool int float")
    return Spec((*input.shape[:dim], count, *input.shape[dim + 1 :]), dtypes.int64)


@primitive(_ranking_rule, batching="along")
def _ranking(xp: ArrayModule, input: Array, dim: int, descending: bool, count: int) -> Array:
    """The first `count` indices of a stable sort along `dim`."""
    if descending:
        order = input.shape[dim] - 1 - xp.flip(xp.argsort(xp.flip(input, dim), dim, kind="stable"), dim)
    else:
        order = xp.argsort(input, dim, kind="stable")
    return order[(*[slice(None)] * dim, slice(count))]


def sorted_order(input: Tensor, dim: int, descending: bool, count: int | None = None) -> Tensor:
    dim = wrap_dim(dim, input.ndim)
    if not input.ndim:
        return _ranking(input.view(1), 0, descending, 1).view(())
    return _ranking(input, dim, descending, input.shape[dim] if count is None else count)


def length_along(input: Tensor, dim: int) -> int:
    dim = wrap_dim(dim, input.ndim)
    return input.shape[dim] if input.ndim else 1


@composite()
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False) -> Tensor:
    """The indices that sort along `dim`. Equal elements always keep their order."""
    return sorted_order(input, dim, descending)


@composite()
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False
) -> return_types.sort:
    """The values sorted along `dim`, and where each came from. Equal elements always keep their order."""
    indices = sorted_order(input, dim, descending)
    return return_types.sort(gather(input, dim, indices), indices)


@composite()
def msort(input: Tensor) -> Tensor:
    """The values sorted along the first dimension."""
    return gather(input, 0, sorted_order(input, 0, False))


@composite()
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> return_types.topk:
    """The `k` largest or smallest values along `dim`, always in order, and their indices."""
    require_kind("topk", input.dtype, "int float")
    if not 0 <= k <= length_along(input, dim):
        raise RuntimeError(
            f"topk cannot take {k} elements from a dimension of size {length_along(input, dim)}"
        )
    indices = sorted_order(input, dim, largest, k)
    return return_types.topk(gather(input, dim, indices), indices)
