"""BatchNorm. The statistics come from reductions.py, and cuDNN applies and differentiates them."""

from __future__ import annotations

from math import prod
from typing import Any

from penlight import _C
from penlight._backends.cuda.cudnn.library import MOST_ELEMENTS, cudnn, handle, is_enabled, tensor_descriptor
from penlight._backends.cuda.libraries import scalar
from penlight._backends.cuda.memory import empty
from penlight._core.dtypes import float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._dispatch.rules import format_of
from penlight._ops.nn.normalization import _batch_norm

_LARGEST_BATCH = 65535


def _described(input: Tensor) -> tuple[Any, ...]:
    """The factors 1 and 0, and descriptors for the input and for a value of each channel."""
    batch, channels, *positions = input.shape
    return (
        (scalar(1, input.dtype is float64), scalar(0, input.dtype is float64)),
        tensor_descriptor((batch, channels, prod(positions), 1), input.dtype),
        tensor_descriptor((1, channels, 1, 1), input.dtype),
    )


def _or_full(given: Tensor | None, value: int, like: Tensor) -> Tensor:
    return _C.full(like.shape, value, like.dtype, CUDA) if given is None else given


@tuned(_batch_norm, float32, float64, on=CUDA)
def _normalize(
    input: Tensor,
    mean: Tensor,
    variance: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    eps: float,
) -> Any:
    if not is_enabled() or len(input) > _LARGEST_BATCH or input.numel() > MOST_ELEMENTS:
        return NotImplemented
    (factors, whole, channels), result = _described(input), empty(input.shape, input.dtype)
    cudnn.BatchNormalizationForwardInference(
        *(handle(), cudnn.BATCHNORM_SPATIAL, *factors, whole, input, whole, result),
        *(channels, _or_full(weight, 1, mean), _or_full(bias, 0, mean), mean, variance, eps),
    )
    return result.contiguous(format_of(input)) if input._is_dense() else result


@fused(_batch_norm, on=CUDA)
def _(
    input: Tensor, mean: Tensor, variance: Tensor, weight: Any, bias: Any, training: bool, eps: float
) -> Any:
    result = _normalize(input, mean, variance, weight, bias, training, eps) if training else NotImplemented
    return result if result is NotImplemented else (result, None)


@derivative(_batch_norm, "input", "weight", "bias", on=CUDA)
def _(grad: Tensor, input: Tensor, mean: Tensor, variance: Tensor, weight: Tensor | None, eps: float) -> Any:
    factors, whole, channels = _described(input)
    results = [empty(like.shape, like.dtype) for like in (input, mean, mean)]
    cudnn.BatchNormalizationBackward(
        *(
            handle(),
            cudnn.BATCHNORM_SPATIAL,
            *factors,
            *factors,
            whole,
            input,
            whole,
            grad,
            whole,
            results[0],
        ),
        *(channels, _or_full(weight, 1, mean), *results[1:], eps, mean, (variance + eps).rsqrt()),
    )
    return results
