"""Softmax, and the losses over class indices."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core.dtypes import float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn import softmax
from penlight._ops.nn.class_losses import _cross_entropy_rows, _nll_rows

tuned(softmax.softmax)(_C.softmax)
tuned(softmax.log_softmax)(_C.log_softmax)
tuned(softmax._softmax_gradient, float32, float64)(_C.softmax_backward)

tuned(_cross_entropy_rows, float32, float64)(_C.cross_entropy)
fused(_cross_entropy_rows)(_C.cross_entropy_forward)


@derivative(_cross_entropy_rows, "input")
def _(
    grad: Tensor,
    saved: tuple[Tensor, Tensor],
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
) -> Tensor:
    return _C.cross_entropy_backward(grad, *saved, target, weight, ignore_index, reduction)


tuned(_nll_rows, float32, float64)(_C.nll_loss)


@fused(_nll_rows)
def _(*arguments: Any) -> Any:
    loss = _C.nll_loss(*arguments)
    return loss if loss is NotImplemented else (loss, None)


@derivative(_nll_rows, "input")
def _(
    grad: Tensor, input_shape: Ints, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    return _C.nll_loss_backward(grad, input_shape, target, weight, ignore_index, reduction)
