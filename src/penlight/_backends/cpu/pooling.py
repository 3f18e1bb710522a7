"""Max and average pooling on the tuned kernels, which pool planes: a volume takes two passes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from penlight import _C
from penlight._core.dtypes import float32, int64
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn.pooling import Axes, _window_argmax, _window_max, _window_mean
from penlight._ops.nn.pooling_windows import _largest_positions

# The shapes before and after, and the axes of the rows and the columns.
Pass: TypeAlias = tuple[Sequence[int], Sequence[int], Sequence[int], Sequence[int]]
_LEAST_REDUCED = 32


def _unpooled(size: int) -> Sequence[int]:
    return size, size, 1, 1, 0, 1


@lru_cache(maxsize=256)
def _passes(shape: Sequence[int], axes: Axes) -> list[Pass]:
    result = (*shape[: -len(axes)], *(axis[1] for axis in axes))
    if len(axes) < 3:
        return [(shape, result, axes[0] if len(axes) == 2 else _unpooled(1), axes[-1])]
    slices = (*shape[:-2], *result[-2:])
    return [(shape, slices, axes[1], axes[2]), (slices, result, axes[0], _unpooled(math.prod(result[-2:])))]


def _maxima(input: Tensor, axes: Axes, with_positions: bool) -> Any:
    positions = []
    for _, shape, rows, columns in _passes(input.shape, axes):
        result = _C.max_pool(input, shape, rows, columns, with_positions)
        if result is NotImplemented:
            return result
        input = result[0]
        positions.append(result[1])
    return input, positions


def _whole_planes(input: Tensor, axes: Axes) -> Tensor | None:
    """The planes as lines of the result's rank, if one large window covers each. That is a reduction."""
    rank, count = len(axes), math.prod(axis[0] for axis in axes)
    if (
        count < _LEAST_REDUCED
        or not input.numel()
        or any(
            (kernel, padding, dilation) != (size, 0, 1) or outputs != 1
            for size, outputs, kernel, _, padding, dilation in axes
        )
    ):
        return None
    return input.reshape(*input.shape[:-rank], *[1] * (rank - 1), count)


@tuned(_window_max, float32)
def _(input: Tensor, axes: Axes) -> Any:
    if len(axes) == 2:
        pooled = _C.max_pool_pixels(input, *_passes(input.shape, axes)[0][1:])
        if pooled is not NotImplemented:
            return pooled
    if (lines := _whole_planes(input, axes)) is not None:
        return lines.gather(-1, _C.max_along(lines, -1, True)[1])  # the first of equal zeros
    result = _maxima(input, axes, False)
    return result if result is NotImplemented else result[0]


tuned(_largest_positions)(_C.window_argmax)


@tuned(_window_argmax, float32)
def _(input: Tensor, axes: Axes) -> Any:
    if (lines := _whole_planes(input, axes)) is not None:
        maxima, positions = _C.max_along(lines, -1, True)
        if not maxima.isnan().any():  # of which pooling takes the last
            return positions
    result = _maxima(input, axes, True) if len(axes) < 3 else NotImplemented
    return result if result is NotImplemented else result[1][0].to(int64)


@fused(_window_max, float32)
def _(input: Tensor, axes: Axes) -> Any:
    return _maxima(input, axes, True)


@derivative(_window_max, "input")
def _(grad: Tensor, saved: list[Tensor], input_shape: Sequence[int], axes: Axes) -> Tensor:
    for (shape, _, rows, columns), positions in zip(_passes(input_shape, axes)[::-1], saved[::-1]):
        grad = _C.max_pool_backward(grad, positions, shape, rows, columns)
    return grad


@tuned(_window_mean, float32)
def _means(input: Tensor, axes: Axes, counts_padding: bool, divisor: int) -> Any:
    for (_, shape, rows, columns), share in zip(_passes(input.shape, axes), (divisor, divisor and 1)):
        input = _C.average_pool(input, shape, rows, columns, share, counts_padding)
        if input is NotImplemented:
            break
    return input


@fused(_window_mean, float32)
def _(input: Tensor, axes: Axes, counts_padding: bool, divisor: int) -> Any:
    result = _means(input, axes, counts_padding, divisor)
    return result if result is NotImplemented else (result, None)


@derivative(_window_mean, "input")
def _(grad: Tensor, input_shape: Sequence[int], axes: Axes, counts_padding: bool, divisor: int) -> Tensor:
    for (shape, _, rows, columns), share in zip(_passes(input_shape, axes)[::-1], (divisor, divisor and 1)):
        grad = _C.average_pool_backward(grad, shape, rows, columns, share, counts_padding)
    return grad
