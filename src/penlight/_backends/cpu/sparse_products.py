"""Products with a sparse matrix, in the floating-point types."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, result_of, tuned
from penlight._ops.linalg.sparse_products import _sampled_product, _sparse_extremes, _sparse_product

_FLOATS = dtypes.float32, dtypes.float64, dtypes.bfloat16, dtypes.float16


def _wide(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype is dtypes.float64 else tensor.float()


@fused(_sparse_product, *_FLOATS)
def _spread(values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, height: int) -> Any:
    if not (height and values.numel() and dense.numel()):
        return NotImplemented
    return _C.sparse_product(rows, columns, _wide(values), _wide(dense), height).to(dense.dtype), None


@derivative(_sparse_product, "values", "dense")
def _(
    grad: Tensor, values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, needs: Sequence[bool]
) -> Any:
    return (
        _sampled_product(grad, dense, rows, columns) if needs[0] else None,
        _sparse_product(values, columns, rows, grad, len(dense)) if needs[1] else None,
    )


@fused(_sampled_product, *_FLOATS)
def _sample(left: Tensor, right: Tensor, rows: Tensor, columns: Tensor) -> Any:
    if not (left.numel() and right.numel()):
        return NotImplemented
    return _C.sampled_product(rows, columns, _wide(left), _wide(right)).to(left.dtype), None


@derivative(_sampled_product, "left", "right")
def _(grad: Tensor, left: Tensor, right: Tensor, rows: Tensor, columns: Tensor, needs: Sequence[bool]) -> Any:
    return (
        _sparse_product(grad, rows, columns, right, len(left)) if needs[0] else None,
        _sparse_product(grad, columns, rows, left, len(right)) if needs[1] else None,
    )


@tuned(_sparse_extremes, *_FLOATS)
def _(values: Tensor, rows: Tensor, columns: Tensor, dense: Tensor, height: int, largest: bool) -> Any:
    pair = _C.sparse_extremes(_wide(values), rows, columns.long(), _wide(dense), height, largest)
    return pair if pair is NotImplemented else (pair[0].to(dense.dtype), pair[1])


tuned(_sparse_product, *_FLOATS)(result_of(_spread))
tuned(_sampled_product, *_FLOATS)(result_of(_sample))
