"""Products with a matrix that is given as the rows and columns of its entries, in any order."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import widened
from penlight._ops.creation.ranges import arange


@composite()
def _sparse_product(values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, height: int) -> Tensor:
    """The matrix of `height` rows that has these entries, times `dense`."""
    terms = dense.index_select(0, columns) * values.unsqueeze(1)
    return terms.new_zeros((height, terms.shape[1])).index_add_(0, rows, terms)


@composite()
def _sparse_extremes(
    values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, height: int, largest: bool
) -> tuple[Tensor, Tensor]:
    """`_sparse_product` with the largest or smallest term for each sum, and the first entry that gives it.

    A row with no entries gets zeros, and the count of entries.
    """
    terms = widened(dense).index_select(0, columns) * widened(values).unsqueeze(1)
    shape, count = (height, terms.shape[1]), len(terms)
    best = terms.new_zeros(shape).index_reduce(
        0, rows, terms, "amax" if largest else "amin", include_self=False
    )
    wins = (terms == best[rows]) | terms.isnan()
    candidates = arange(count, device=rows.device).unsqueeze(1).where(wins, count)
    return best.to(dense.dtype), candidates.new_full(shape, count).index_reduce(0, rows, candidates, "amin")


@composite()
def _sampled_product(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The entries of `left @ right.T` at these places."""
    return (left.index_select(0, rows) * right.index_select(0, columns)).sum(1, dtype=left.dtype)
