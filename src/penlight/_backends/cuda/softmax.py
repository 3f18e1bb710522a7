"""Softmax, and the losses over class indices."""

from __future__ import annotations

from typing import Any

from penlight._backends.cuda.indexing import is_in_range
from penlight._backends.cuda.launch import FLOATS
from penlight._backends.cuda.memory import empty
from penlight._backends.cuda.rows import over_rows
from penlight._core.dtypes import dtype, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, result_of, tuned
from penlight._dispatch.registry import Op
from penlight._ops.nn import softmax
from penlight._ops.nn.class_losses import _cross_entropy_rows, _nll_rows


def _along(name: str, dim: int, logarithm: bool, *operands: Tensor) -> Any:
    if not (operands[0].ndim and operands[0].numel()):
        return NotImplemented
    is_last = dim in (-1, operands[0].ndim - 1)
    first, *others = operands if is_last else (operand.transpose(dim, -1) for operand in operands)
    result = empty(first.shape, first.dtype)
    over_rows("softmax.cu", name, first, first.shape[-1], *others, int(logarithm), result)
    return result if is_last else result.transpose(dim, -1).contiguous()


def _tune_softmax(op: Op, logarithm: bool) -> None:
    @tuned(op, *FLOATS, on=CUDA)
    def _(input: Tensor, dim: int, asked: dtype | None) -> Any:
        return _along("softmax", dim, logarithm, input.to(op.rule(input, dim, asked).dtype))


_tune_softmax(softmax.softmax, False)
_tune_softmax(softmax.log_softmax, True)


@tuned(softmax._softmax_gradient, *FLOATS, on=CUDA)
def _(grad: Tensor, output: Tensor, dim: int, logarithm: bool) -> Any:
    return _along("softmax_backward", dim, logarithm, grad, output)


def _tune_loss(op: Op, normalizes: bool) -> None:
    @fused(op, float32, float64, on=CUDA)
    def forward(
        input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
    ) -> Any:
        rows, classes = input.shape
        if not input.numel() or not is_in_range(target, classes, ignore_index):
            return NotImplemented
        scales = empty((rows, 2), input.dtype) if normalizes else None
        losses, shares = empty((rows,), input.dtype), empty((rows,), input.dtype)
        over_rows(
            "softmax.cu", "class_loss", input, classes, target, weight, ignore_index, scales, losses, shares
        )
        if reduction == "mean":
            total = shares.sum()
            return losses.sum() / total, (scales, shares / total)
        return losses.sum() if reduction == "sum" else losses, (scales, shares)

    tuned(op, on=CUDA)(result_of(forward))

    @derivative(op, "input", on=CUDA)
    def _(
        grad: Tensor, input: Tensor, target: Tensor, ignore_index: int, saved: tuple[Any, Tensor]
    ) -> Tensor:
        (scales, shares), result = saved, empty(input.shape, input.dtype)
        arguments = target, grad * shares, ignore_index, scales, result
        over_rows("softmax.cu", "class_loss_backward", input, input.shape[1], *arguments)
        return result


_tune_loss(_cross_entropy_rows, True)
_tune_loss(_nll_rows, False)
