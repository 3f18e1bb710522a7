"""The sparse gradients of `embedding` and `gather`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight._core.tensor import Tensor
from penlight._ops.nn.embedding import _embedding
from penlight.autograd.function import Function
from penlight.sparse._entries import listed
from penlight.sparse._tensors import tensor_of


class SparseEmbedding(Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, indices: Tensor, padding_row: int, by_frequency: bool) -> Tensor:
        ctx.save_for_backward(indices)
        ctx.shape, ctx.padding_row, ctx.by_frequency = weight.shape, padding_row, by_frequency
        return _embedding(weight, indices, padding_row, by_frequency)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if ctx.by_frequency:
            raise RuntimeError("embedding: scale_grad_by_freq needs dense gradients; leave sparse=False")
        used = ctx.saved_tensors[0].flatten().to(penlight.int64, copy=True)
        rows = grad.reshape(len(used), ctx.shape[1])
        if ctx.padding_row >= 0:
            kept = used != ctx.padding_row
            used, rows = used[kept], rows[kept]
        return tensor_of(listed(used.unsqueeze(0), rows, ctx.shape)), None, None, None


def sparse_gather_gradient(grad: Tensor, shape: Sequence[int], dim: int, index: Tensor) -> Tensor:
    index = penlight.atleast_1d(index)
    coordinates = penlight.ones_like(index, dtype=penlight.bool).nonzero().t().contiguous()
    coordinates[dim] = index.flatten()
    return tensor_of(listed(coordinates[: len(shape)], grad.flatten(), shape))
