"""Pooling over windows that slide by a fixed stride, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, device
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.plans import remembered
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import widened
from penlight._ops.creation.ranges import arange
from penlight._ops.nn.pooling_windows import (
    largest_positions,
    like_input,
    per_dimension,
    require_planes,
    taps_from,
    values_at,
)
from penlight._ops.shape.padding import constant_pad_nd

# For each pooled dimension: input size, output size, kernel size, stride, padding and dilation.
Axes: TypeAlias = tuple[tuple[int, int, int, int, int, int], ...]


@lru_cache(maxsize=256)
def _axes(
    name: str,
    sizes: Ints,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Axes:
    given = {
        "kernel_size": kernel_size,
        "stride": stride or kernel_size,
        "padding": padding,
        "dilation": dilation,
    }
    settings = [per_dimension(name, what, values, len(sizes)) for what, values in given.items()]
    axes = []
    for size, kernel, step, margin, gap in zip(sizes, *settings):
        if min(kernel, step, gap) <= 0 or not 0 <= margin <= kernel // 2:
            raise RuntimeError(
                f"{name}: kernel_size, stride and dilation must be positive, and padding between 0 and "
                f"half the kernel, but got {given}"
            )
        room = size + 2 * margin - (kernel - 1) * gap - 1
        count = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= size + margin:  # no window starts in the far padding
            count -= 1
        if count <= 0:
            raise RuntimeError(f"{name}: no window fits an input of size {tuple(sizes)} with {given}")
        axes.append((size, count, kernel, step, margin, gap))
    return tuple(axes)


def _starts(axis: Sequence[int], place: device) -> Tensor:
    _, count, _, stride, padding, _ = axis
    return arange(count, device=place) * stride - padding


@remembered
def _table(size: int, taps: int, axis: Sequence[int], place: device) -> Tensor:
    """`taps` counts the table's entries, for `remembered` to judge its length."""
    return taps_from(_starts(axis, place), size, axis[2], axis[5])


def _tables(input: Tensor, axes: Axes) -> list[Tensor]:
    return [_table(axis[0], axis[1] * axis[2], tuple(axis), input.device) for axis in axes]


@composite()
def _window_argmax(input: Tensor, axes: Axes) -> Tensor:
    return largest_positions(input, _tables(input, axes))


@composite()
def _window_max(input: Tensor, axes: Axes) -> Tensor:
    return values_at(input, _window_argmax(input.detach(), axes), len(axes))


@composite()
def _window_mean(input: Tensor, axes: Axes, counts_padding: bool, divisor: int) -> Tensor:
    """A `divisor` of 0 stands for the number of taps."""
    total, counts = input, input.new_ones((), dtype=dtypes.int64)
    for at, axis in enumerate(axes):
        size, count, kernel, stride, padding, _ = axis
        starts, margin = _starts(axis, input.device), padding if counts_padding else 0
        taps = (starts + kernel).clamp(max=size + margin) - starts.clamp(min=-margin)
        counts = counts.unsqueeze(-1) * taps
        dim, beyond = input.ndim - len(axes) + at, max((count - 1) * stride + kernel - size - padding, 0)
        padded = constant_pad_nd(total, [0, 0] * (len(axes) - 1 - at) + [padding, beyond])
        total = padded.unfold(dim, kernel, stride).sum(-1)
    return total.div(
        divisor or counts, rounding_mode=None if total.is_floating_point() else "trunc"
    ).contiguous()


def _define_max_pool(rank: int) -> Op:
    name = f"max_pool{rank}d"
    doc = "The largest element of each window, and with `return_indices` its flat position in its channel."

    @named(name, doc, "functional torch", autocast="cpu:float32" if rank == 3 else "")
    def max_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        require_planes(name, input, rank, "int float")
        axes = _axes(name, input.shape[-rank:], kernel_size, stride, padding, dilation, ceil_mode)
        wide = widened(input)
        values = like_input(_window_max(wide, axes).to(input.dtype), input, rank)
        if not return_indices:
            return values
        return values, like_input(_window_argmax(wide.detach(), axes), input, rank)

    @named(
        f"{name}_with_indices",
        "The largest element of each window, and its flat position in its channel.",
        "functional",
    )
    def _(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        dilation: Ints = (1,),
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        return max_pool(input, kernel_size, stride, padding, dilation, ceil_mode, True)

    return max_pool


def _define_avg_pool(rank: int) -> Op:
    name = f"avg_pool{rank}d"
    doc = "The mean of each window, or its sum over `divisor_override`. Padding is zeros."

    @named(
        name,
        doc,
        "functional torch" if rank == 1 else "functional",
        autocast="cpu:float32" if rank == 3 else "",
    )
    def avg_pool(
        input: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        require_planes(name, input, rank, "int float")
        if divisor_override == 0:
            raise RuntimeError(f"{name}: divisor_override cannot be 0; leave it out to take the mean")
        axes = _axes(name, input.shape[-rank:], kernel_size, stride, padding, (1,), ceil_mode)
        means = _window_mean(widened(input), axes, count_include_pad, divisor_override or 0)
        return like_input(means.to(input.dtype), input, rank)

    return avg_pool


def _define_lp_pool(rank: int, max_pool: Op, avg_pool: Op) -> None:
    name = f"lp_pool{rank}d"

    @named(
        name,
        "The sum of each window's elements to the power `norm_type`, to the inverse power.",
        "functional",
        autocast="cpu:float32" if rank == 3 else "",
    )
    def lp_pool(
        input: Tensor,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
    ) -> Tensor:
        if math.isinf(norm_type):
            sign = 1 if norm_type > 0 else -1
            return sign * max_pool(sign * input.abs(), kernel_size, stride, ceil_mode=ceil_mode)
        if norm_type == 0:
            raise ZeroDivisionError(f"{name}: norm_type cannot be 0")
        taps = math.prod(per_dimension(name, "kernel_size", kernel_size, rank))
        total = avg_pool(widened(input) ** norm_type, kernel_size, stride, 0, ceil_mode) * taps
        flat = (total == 0) & (norm_type > 0)  # where the root has no slope, the gradient is zero
        return (total.masked_fill(flat, 1) ** (1 / norm_type)).masked_fill(flat, 0).to(input.dtype)


def _unpooled_size(name: str, input: Tensor, rank: int, window: dict[str, Ints], wanted: Ints | None) -> Ints:
    kernels, strides, paddings = (per_dimension(name, what, values, rank) for what, values in window.items())
    if min(*kernels, *strides) <= 0:
        raise RuntimeError(f"{name}: kernel_size and stride must be positive, but got {window}")
    geometry = zip(input.shape[-rank:], kernels, strides, paddings)
    usual = tuple((size - 1) * step + kernel - 2 * margin for size, kernel, step, margin in geometry)
    if wanted is None:
        return usual
    near = all(abs(size - other) < step for size, other, step in zip(wanted[-rank:], usual, strides))
    if len(wanted) not in (rank, rank + 2) or not near:
        raise ValueError(f"{name}: output_size must be within a stride {strides} of {usual}, not {wanted}")
    return wanted[-rank:]


def _define_max_unpool(rank: int) -> None:
    name = f"max_unpool{rank}d"

    @named(
        name,
        "Puts the maxima of a max pooling back at their `indices`, among zeros.",
        "functional",
        autocast="cpu:float32",
    )
    def max_unpool(
        input: Tensor,
        indices: Tensor,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = (0,),
        output_size: Ints | None = None,
    ) -> Tensor:
        require_planes(name, input, rank)
        if indices.dtype is not dtypes.int64 or indices.shape != input.shape:
            raise RuntimeError(
                f"{name}: indices must be int64 of the input's shape {tuple(input.shape)}, "
                f"but are {indices.dtype} of shape {tuple(indices.shape)}"
            )
        window = {"kernel_size": kernel_size, "stride": stride or kernel_size, "padding": padding}
        sizes = _unpooled_size(name, input, rank, window, output_size)
        planes = input.new_zeros((*input.shape[:-rank], *sizes)).flatten(-rank)
        placed = planes.scatter(-1, indices.flatten(-rank), input.flatten(-rank))
        return like_input(placed.unflatten(-1, sizes), input, rank)


RANKS = (1, 2, 3)
MAX_POOLS = {rank: _define_max_pool(rank) for rank in RANKS}
AVG_POOLS = {rank: _define_avg_pool(rank) for rank in RANKS}
for _rank in RANKS:
    _define_lp_pool(_rank, MAX_POOLS[_rank], AVG_POOLS[_rank])
    _define_max_unpool(_rank)
