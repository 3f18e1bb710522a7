"""Max and average pooling."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

from penlight._backends.cuda.launch import FLOATS, kernel, words
from penlight._backends.cuda.memory import empty
from penlight._core.dtypes import int32, int64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, result_of, tuned
from penlight._ops.nn.pooling import Axes, _window_argmax, _window_max, _window_mean

_UNPOOLED = (1, 1, 1, 1, 0, 1)
_LARGEST_PLANE = 2**30  # positions are int32


@lru_cache(maxsize=256)
def _settings(axes: Axes) -> tuple[str, Any]:
    """WINDOWS and `Sizes` in pooling.cu."""
    axes = (_UNPOOLED,) * (3 - len(axes)) + axes
    windows = ", ".join("{{{}, {}, {}, {}}}".format(*map(int, axis[2:])) for axis in axes)
    return windows, words([axis[side] for side in (0, 1) for axis in axes])


def _run(name: str, axes: Axes, count: int, first: Tensor, *arguments: Any) -> None:
    windows, sizes = _settings(axes)
    kernel("pooling.cu", name, first.dtype, WINDOWS=windows).each(count, sizes, first, *arguments)


def _result_for(input: Tensor, axes: Axes) -> Tensor | None:
    if (
        prod(max(size + 2 * padding, kernel * gap, step) for size, _, kernel, step, padding, gap in axes)
        > _LARGEST_PLANE
    ):
        return None
    return empty((*input.shape[: -len(axes)], *(axis[1] for axis in axes)), input.dtype)


@fused(_window_max, *FLOATS, on=CUDA)
def _maxima(input: Tensor, axes: Axes) -> Any:
    if (result := _result_for(input, axes)) is None:
        return NotImplemented
    positions = empty(result.shape, int32)
    _run("max_pool", axes, result.numel(), input, result, positions)
    return result, positions


tuned(_window_max, on=CUDA)(result_of(_maxima))


@tuned(_window_argmax, *FLOATS, on=CUDA)
def _(input: Tensor, axes: Axes) -> Any:
    pair = _maxima(input, axes)
    return pair if pair is NotImplemented else pair[1].to(int64)


@derivative(_window_max, "input", on=CUDA)
def _(grad: Tensor, saved: Tensor, input_shape: Ints, axes: Axes) -> Tensor:
    result = empty(input_shape, grad.dtype)
    _run("max_pool_backward", axes, result.numel(), grad, saved, result)
    return result


@fused(_window_mean, *FLOATS, on=CUDA)
def _means(input: Tensor, axes: Axes, counts_padding: bool, divisor: int) -> Any:
    if (result := _result_for(input, axes)) is None:
        return NotImplemented
    _run("average_pool", axes, result.numel(), input, int(counts_padding), divisor, result)
    return result, None


tuned(_window_mean, on=CUDA)(result_of(_means))


@derivative(_window_mean, "input", on=CUDA)
def _(grad: Tensor, input_shape: Ints, axes: Axes, counts_padding: bool, divisor: int) -> Tensor:
    result = empty(input_shape, grad.dtype)
    _run("average_pool_backward", axes, result.numel(), grad, int(counts_padding), divisor, result)
    return result
