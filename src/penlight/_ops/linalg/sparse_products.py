"""Products with a matrix that is given as the rows and columns of its entries, in any order."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite


@composite()
def _sparse_product(values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, height: int) -> Tensor:
    """The matrix of `height` rows that has these entries, times `dense`."""
    terms = dense.index_select(0, columns) * values.unsqueeze(1)
    return terms.new_zeros((height, terms.shape[1])).index_add_(0, rows, terms)


@composite()
def _sampled_product(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The entries of `left @ right.T` at these places."""
    return (left.index_select(0, rows) * right.index_select(0, columns)).sum(1, dtype=left.dtype)
