"""LayerNorm and RMSNorm."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

from penlight._backends.cuda.launch import ceil_div, kernel
from penlight._backends.cuda.memory import conformed, empty
from penlight._backends.cuda.rows import over_rows
from penlight._core.dtypes import HALVES, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, result_of, tuned
from penlight._dispatch.registry import Op
from penlight._ops.nn.normalization import layer_norm, rms_norm

_BAND_ROWS = 32
_FLOAT32_EPS = 2.0**-23


def _forward(
    input: Tensor, shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float, centres: bool
) -> Any:
    fits = all(each is None or (each.shape, each.dtype) == (shape, input.dtype) for each in (weight, bias))
    if not (fits and shape and input.shape[-len(shape) :] == shape and input.numel()):
        return NotImplemented
    result, moments = empty(input.shape, input.dtype), empty((input.numel() // prod(shape), 2), float64)
    arguments = weight, bias, int(centres), float(eps), moments, result
    over_rows("normalization.cu", "normalize", input, prod(shape), *arguments)
    return result, moments


def _backward(
    grad: Tensor,
    input: Tensor,
    shape: Ints,
    weight: Tensor | None,
    moments: Tensor,
    centres: bool,
    needs: Any,
) -> tuple[Tensor | None, ...]:
    grad, input, rows, length = conformed(grad), conformed(input), len(moments), prod(shape)
    result = empty(input.shape, input.dtype) if needs[0] else None
    if needs[0]:
        over_rows(
            "normalization.cu", "input_gradient", input, length, grad, weight, int(centres), moments, result
        )
    if not any(needs[1:]):
        return result, None, None
    partial = empty((ceil_div(rows, _BAND_ROWS), 2, *shape), float32)
    sum_bands = kernel("rows.cuh normalization.cu", "parameter_gradients", input.dtype)
    sum_bands.each(len(partial) * length, rows, length, _BAND_ROWS, input, grad, moments, partial)
    return result, *partial.sum(0).unbind()


def _tune(op: Op, forward: Any) -> None:
    fused(op, float32, *HALVES, on=CUDA)(forward)
    tuned(op, on=CUDA)(result_of(forward))


_tune(layer_norm, lambda input, shape, weight, bias, eps: _forward(input, shape, weight, bias, eps, True))
_tune(
    rms_norm,
    lambda input, shape, weight, eps: _forward(
        input, shape, weight, None, _FLOAT32_EPS if eps is None else eps, False
    ),
)


@derivative(layer_norm, "input", "weight", "bias", on=CUDA)
def _(
    grad: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None,
    saved: Tensor,
    needs: Sequence[bool],
) -> Any:
    return _backward(grad, input, normalized_shape, weight, saved, True, needs)


@derivative(rms_norm, "input", "weight", on=CUDA)
def _(
    grad: Tensor,
    input: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None,
    saved: Tensor,
    needs: Sequence[bool],
) -> Any:
    return _backward(grad, input, normalized_shape, weight, saved, False, needs)[:2]
