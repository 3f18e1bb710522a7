"""Pooling down to a given size, over windows that are spread evenly or at random."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, device
from penlight._dispatch.definitions import named
from penlight._dispatch.plans import remembered
from penlight._dispatch.rules import widened
from penlight._ops.creation.ranges import arange
from penlight._ops.nn.interpolation import _blend
from penlight._ops.nn.pooling import AVG_POOLS, MAX_POOLS, RANKS
from penlight._ops.nn.pooling_windows import (
    largest_positions,
    like_input,
    per_dimension,
    require_planes,
    taps_from,
    window_means,
)


def _output_sizes(name: str, input: Tensor, rank: int, output_size: Any, channels: bool) -> list[int]:
    """Checks the input too. None keeps the input's size."""
    if rank > 1 and isinstance(output_size, Sequence) and input.ndim <= len(output_size):
        raise ValueError(f"{name}: pooling to {output_size} needs more dimensions than {tuple(input.shape)}")
    require_planes(name, input, rank, channels=channels)
    wanted = output_size if isinstance(output_size, Sequence) else [operator.index(output_size)] * rank
    sizes = [
        size if count is None else operator.index(count) for size, count in zip(input.shape[-rank:], wanted)
    ]
    if len(wanted) != rank or min(sizes) < 0:
        raise RuntimeError(
            f"{name}: output_size must be one size or {rank}, none negative, not {output_size}"
        )
    return sizes


def _even_kernel(input: Tensor, sizes: Sequence[int]) -> list[int] | None:
    """The kernel of the plain pooling that gives `sizes`, if the windows tile the input."""
    pairs = list(zip(input.shape[-len(sizes) :], sizes))
    tiled = input.numel() and all(count and size % count == 0 for size, count in pairs)
    return [size // count for size, count in pairs] if tiled else None


@remembered
def _even_table(size: int, count: int, place: device) -> Tensor:
    """Output `i` of `count` reads whatever its share [i, i + 1) * size / count touches."""
    edges, parts = arange(count + 1, device=place) * size, max(count, 1)
    return taps_from(edges[:-1] // parts, (edges[1:] + parts - 1) // parts, size // parts + 2)


def _even_tables(input: Tensor, sizes: Sequence[int]) -> list[Tensor]:
    return [_even_table(size, count, input.device) for size, count in zip(input.shape[-len(sizes) :], sizes)]


@remembered
def _window_sums(size: int, count: int, like: dtype, place: device) -> tuple[Tensor, Tensor, Tensor]:
    """The positions and weights with which `_blend` adds up the windows, and the windows' lengths.

    Lengths differ by one at most. A short window reads its last element twice, half each time, since a weight
    of zero would turn an infinity into NaN.
    """
    edges = arange(count + 1, device=place) * size
    first, last = edges[:-1] // count, (edges[1:] - 1) // count
    steps = arange(-(-size // count) + 1, device=place).unsqueeze(1)
    halved = (first + steps >= last) & (first + steps[-1] > last)
    return (first + steps).minimum(last), 1 - halved.to(like) / 2, (last + 1 - first).to(like)


def _uneven_means(input: Tensor, sizes: Sequence[int]) -> Tensor:
    total, divisor = input, input.new_ones(())
    for dim, count in enumerate(sizes, input.ndim - len(sizes)):
        *taps, lengths = _window_sums(input.shape[dim], count, input.dtype, input.device)
        total = _blend(total, dim, *taps, input.shape[dim], False)
        divisor = divisor.unsqueeze(-1) * lengths
    return total / divisor


def _maxima(input: Tensor, tables: Sequence[Tensor], return_indices: bool) -> Any:
    rank, positions = len(tables), largest_positions(input, tables)
    maxima = input.flatten(-rank).gather(-1, positions.flatten(-rank))  # no window is empty
    values = like_input(maxima.view(positions.shape), input, rank)
    return (values, like_input(positions, input, rank)) if return_indices else values


def _define_adaptive_avg_pool(rank: int) -> None:
    name = f"adaptive_avg_pool{rank}d"

    @named(
        name,
        "Averages evenly spread windows down to `output_size`.",
        "functional torch" if rank == 1 else "functional",
        autocast="cpu:float32" if rank == 3 else "",
    )
    def _(input: Tensor, output_size: Any) -> Tensor:
        sizes = _output_sizes(name, input, rank, output_size, channels=False)
        if sizes == [1] * rank:
            return input.mean(tuple(range(-rank, 0)), keepdim=True)
        if kernel := _even_kernel(input, sizes):
            return AVG_POOLS[rank](input, kernel)
        if input.is_floating_point() and input.numel() and min(sizes):
            means = _uneven_means(widened(input), sizes)
        else:
            tables = _even_tables(input, sizes)
            means = window_means(widened(input), tables, [(table >= 0).sum(-1) for table in tables])
        return like_input(means.to(input.dtype), input, rank)


def _define_adaptive_max_pool(rank: int) -> None:
    name = f"adaptive_max_pool{rank}d"

    @named(
        name,
        "Takes the maxima of evenly spread windows, down to `output_size`.",
        "functional",
        autocast="cpu:float32" if rank == 3 else "",
    )
    def pool(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        sizes = _output_sizes(name, input, rank, output_size, channels=True)
        if kernel := _even_kernel(input, sizes):
            return MAX_POOLS[rank](input, kernel, return_indices=return_indices)
        return _maxima(input, _even_tables(input, sizes), return_indices)

    @named(
        f"{name}_with_indices",
        "The maxima of evenly spread windows, and their flat positions.",
        "functional",
        autocast="cpu:float32" if rank == 3 else "",
    )
    def _(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
        return pool(input, output_size, True)


def _random_table(size: int, kernel: int, count: int, phases: Tensor) -> Tensor:
    """Windows from one end to the other, whose starts are a line with a phase per plane, rounded down."""
    slope, phases = (size - kernel) / max(count - 1, 1), phases.unsqueeze(-1)
    steps = arange(count, device=phases.device)
    starts = ((steps + phases) * slope).long() - (phases * slope).long()
    return taps_from(starts.masked_fill(steps == count - 1, size - kernel), size, kernel)


def _define_fractional_max_pool(rank: int) -> None:
    name = f"fractional_max_pool{rank}d"

    @named(
        name,
        "Max pooling with random strides, down to `output_size` or by `output_ratio`.",
        "functional",
        autocast="cpu:float32",
    )
    def pool(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        require_planes(name, input, rank)
        sizes, kernels = input.shape[-rank:], per_dimension(name, "kernel_size", kernel_size, rank)
        if output_size is None:
            if output_ratio is None:
                raise ValueError(f"{name}: give output_size or output_ratio")
            ratios = output_ratio if isinstance(output_ratio, Sequence) else [output_ratio] * rank
            output_size = [int(size * ratio) for size, ratio in zip(sizes, ratios, strict=True)]
        counts = per_dimension(name, "output_size", output_size, rank)
        if min(*kernels, *counts) <= 0 or any(c + k - 1 > s for s, k, c in zip(sizes, kernels, counts)):
            raise RuntimeError(f"{name}: {counts} windows of size {kernels} do not fit in {tuple(sizes)}")
        planes = input.shape[:-rank]
        shape = (*(1, *planes)[-2:], rank)
        samples = input.new_empty(shape).uniform_() if _random_samples is None else _random_samples
        if samples.shape[1:] != shape[1:] or len(samples) < shape[0]:
            raise RuntimeError(f"{name}: _random_samples must have shape {shape}, not {tuple(samples.shape)}")
        phases = widened(samples.detach()[: shape[0]]).reshape(*planes, rank).unbind(-1)
        # PyTorch's samples for an image are the width's first.
        tables = map(_random_table, sizes, kernels, counts, phases[::-1] if rank == 2 else phases)
        return _maxima(input, list(tables), return_indices)

    @named(
        f"{name}_with_indices",
        "The maxima of randomly placed windows, and their flat positions.",
        "functional",
        autocast="cpu:float32",
    )
    def _(
        input: Tensor,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Any = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> Any:
        return pool(input, kernel_size, output_size, output_ratio, True, _random_samples)


for _rank in RANKS:
    _define_adaptive_avg_pool(_rank)
    _define_adaptive_max_pool(_rank)
for _rank in (2, 3):
    _define_fractional_max_pool(_rank)
