"""LayerNorm, RMSNorm, BatchNorm and GroupNorm. What their forward kernels save is the moments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.dtypes import HALVES, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn import native_norms
from penlight._ops.nn.normalization import (
    _batch_norm,
    _channel_statistics,
    batch_norm,
    group_norm,
    layer_norm,
    rms_norm,
)

Needs: TypeAlias = Sequence[bool]
Gradients: TypeAlias = tuple[Tensor | None, ...]

tuned(layer_norm, float32, float64, *HALVES)(_C.layer_norm)
fused(layer_norm)(_C.layer_norm_forward)


@derivative(layer_norm, "input", "weight", "bias")
def _(
    grad: Tensor, input: Tensor, normalized_shape: Ints, weight: Tensor | None, saved: Tensor, needs: Needs
) -> Gradients:
    return _C.row_norm_backward(grad, input, normalized_shape, weight, saved, True, needs)


tuned(rms_norm, float32, float64, *HALVES)(_C.rms_norm)
fused(rms_norm)(_C.rms_norm_forward)


@derivative(rms_norm, "input", "weight")
def _(
    grad: Tensor, input: Tensor, normalized_shape: Ints, weight: Tensor | None, saved: Tensor, needs: Needs
) -> Gradients:
    return _C.row_norm_backward(grad, input, normalized_shape, weight, saved, False, needs)


tuned(batch_norm)(_C.batch_norm_inference)
tuned(_channel_statistics, float32, float64)(_C.channel_statistics)


@tuned(_batch_norm, float32, float64)
def _(*arguments: Any) -> Any:
    pair = _C.batch_norm_forward(*arguments)
    return pair if pair is NotImplemented else pair[0]


fused(_batch_norm)(_C.batch_norm_forward)


@derivative(_batch_norm, "input", "weight", "bias")
def _(
    grad: Tensor, input: Tensor, weight: Tensor | None, saved: Tensor, training: bool, needs: Needs
) -> Gradients:
    return _C.batch_norm_backward(grad, input, weight, saved, training, needs)


tuned(group_norm, float32, float64)(_C.group_norm)
fused(group_norm)(_C.group_norm_forward)


@derivative(group_norm, "input", "weight", "bias")
def _(
    grad: Tensor, input: Tensor, num_groups: int, weight: Tensor | None, saved: Tensor, needs: Needs
) -> Gradients:
    return _C.group_norm_backward(grad, input, num_groups, weight, saved, needs)


@tuned(native_norms._statistics)
def _(input: Tensor, dims: Any, eps: float, kind: Any) -> Any:
    """Two reductions, unless their sums overflow."""
    if input.dtype is not kind or input.dtype.itemsize < 4 or not input.numel() or not dims:
        return NotImplemented
    mean = input.mean(dims, True)
    scale = (input.var(dims, correction=0, keepdim=True) + eps).rsqrt()
    return (mean, scale) if (mean.isfinite() & scale.isfinite() & (scale > 0)).all() else NotImplemented
