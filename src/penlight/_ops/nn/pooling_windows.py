"""Reductions over windows of the last dimensions, which every kind of pooling is made of.

The windows of one dimension are a table of taps: a row for each output, with the inputs that it reads in
rising order, and -1 where it reads none.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import format_of, require_kind
from penlight._ops.creation.ranges import arange
from penlight._ops.pointwise.comparison import where


def per_dimension(name: str, what: str, values: Any, rank: int) -> tuple[int, ...]:
    """One integer for each of `rank` dimensions, from that many or from one."""
    listed = tuple(values) if isinstance(values, Sequence) else (values,)
    if len(listed) not in (1, rank):
        raise RuntimeError(f"{name}: {what} must be one number or {rank}, not {listed}")
    return tuple(map(operator.index, listed)) * (rank // len(listed))


def require_planes(name: str, input: Tensor, rank: int, kinds: str = "float", channels: bool = True) -> None:
    """Raises unless `input` is ([batch,] channels, ...) with `rank` sizes more. The batch may be empty."""
    require_kind(name, input.dtype, kinds)
    shape = input.shape
    if not rank < len(shape) <= rank + 2 or 0 in shape[-rank - channels :]:
        raise RuntimeError(
            f"{name}: the input must have {rank + 1} or {rank + 2} dimensions, none empty but the batch, "
            f"but its shape is {tuple(shape)}"
        )


def like_input(result: Tensor, input: Tensor, rank: int) -> Tensor:
    """`result`, channels-last if `input` is a channels-last batch."""
    if input.ndim != rank + 2 or input.is_contiguous():
        return result
    return result.contiguous(memory_format=format_of(input))


def taps_from(starts: Tensor, ends: Tensor | int, count: int, dilation: int = 1) -> Tensor:
    """The table of `count` taps from each start, of which those in [0, end) are read."""
    taps = starts.unsqueeze(-1) + arange(count, device=starts.device) * dilation
    return taps.masked_fill(
        (taps < 0) | (taps >= (ends if isinstance(ends, int) else ends.unsqueeze(-1))), -1
    )


def _read(input: Tensor, rank: int, positions: Tensor) -> Tensor:
    planes = input.flatten(-rank)
    return planes.gather(-1, positions.clamp(min=0).expand(*planes.shape[:-1], positions.shape[-1]))


@composite()
def _largest_positions(input: Tensor, tables: Sequence[Tensor]) -> Tensor:
    """Where in its plane each window has its last NaN, or else its first maximum; -1 if it has no taps.

    A table may have the input's leading dimensions, for windows that differ between planes.
    """
    rank = len(tables)
    taps = tables[0]
    for size, table in zip(input.shape[input.ndim - rank + 1 :], tables[1:]):
        outer, inner = taps[..., :, None, :, None], table[..., None, :, None, :]
        taps = (outer * size + inner).masked_fill((outer < 0) | (inner < 0), -1).flatten(-4, -3).flatten(-2)
    last = taps.amax(-1, keepdim=True)
    taps = where(taps < 0, last, taps)  # reading a tap twice changes no maximum
    values = _read(input, rank, taps.flatten(-2)).unflatten(-1, taps.shape[-2:])
    first_largest = where(values == values.amax(-1, keepdim=True), taps, last).amin(-1)
    last_nan = where(values != values, taps, -1).amax(-1)
    positions = where(last_nan < 0, first_largest, last_nan)
    return positions.reshape(*input.shape[:-rank], *(table.shape[-2] for table in tables)).contiguous()


def largest_positions(input: Tensor, tables: Sequence[Tensor]) -> Tensor:
    """`_largest_positions`, which has its tuned kernel only when no gradient is needed."""
    return _largest_positions(input.detach(), tables)


def values_at(input: Tensor, positions: Tensor, rank: int) -> Tensor:
    """The elements at `positions` in their planes, and the lowest value of the type at -1."""
    bits = 8 * input.element_size()
    lowest = (
        -math.inf if input.is_floating_point() else -(2 ** (bits - 1)) * (input.dtype is not dtypes.uint8)
    )
    return (
        _read(input, rank, positions.flatten(-rank)).view(positions.shape).masked_fill(positions < 0, lowest)
    )


def window_means(input: Tensor, tables: Sequence[Tensor], counts: Sequence[Tensor]) -> Tensor:
    """The sum of each window, over the product of its `counts`. Integers are rounded towards zero."""
    total, divisor = input, counts[0].new_ones(())
    for dim, table, count in zip(range(-len(tables), 0), tables, counts):
        taps = total.index_select(dim, table.clamp(min=0).flatten()).unflatten(dim, table.shape)
        total = taps.masked_fill((table < 0).reshape(*table.shape, *[1] * (-dim - 1)), 0).sum(dim)
        divisor = divisor.unsqueeze(-1) * count
    return total.div(divisor, rounding_mode=None if total.is_floating_point() else "trunc").contiguous()
