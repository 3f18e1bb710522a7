"""Counts of the values that fall into bins."""

from __future__ import annotations

from collections.abc import Sequence
from math import isfinite, prod
from operator import index as as_integer
from typing import Any

from penlight._core import dtypes, return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.creation.ranges import linspace
from penlight._ops.indexing.searching import searchsorted
from penlight._ops.shape.copies import _full

_SLAB = 1 << 18  # points that are placed at once, which bounds the temporaries


def _histc_rule(input: Tensor, bins: int, min: float, max: float) -> Spec:
    require_kind("histc", input.dtype, "float")
    if bins < 1 or min > max:
        raise RuntimeError(f"histc needs at least one bin and min <= max, but got {bins=}, {min=} and {max=}")
    return Spec((bins,), input.dtype)


@primitive(_histc_rule)
def _histc(xp: ArrayModule, input: Array, bins: int, min: float, max: float) -> Array:
    low, high = (input.min(), input.max()) if min == max and input.size else (min, max)
    if not (isfinite(low) and isfinite(high)):
        raise RuntimeError(f"histc needs a finite range, but it is from {low} to {high}")
    if low == high:
        low, high = low - 1, high + 1
    inside = input[(input >= low) & (input <= high)]
    positions = ((inside - low) * bins / (high - low)).astype(xp.int64)
    return xp.bincount(xp.clip(positions, 0, bins - 1), minlength=bins)


@composite()
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """The counts in equal bins from `min` to `max`, or over the data's range if those are equal.

    On the GPU it takes integers too.
    """
    if input.is_cuda and not (input.is_floating_point() or input.is_complex() or input.dtype is dtypes.bool):
        return _histc(input.double(), bins, min, max).to(input.dtype)
    return _histc(input.detach(), bins, min, max)


def _edges(name: str, values: Tensor, bins: Any, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        if limits is not None:
            raise TypeError(f"{name}() takes a range only with a number of bins, not with their edges")
        if bins.ndim != 1 or len(bins) < 2 or bins.dtype is not values.dtype:
            raise RuntimeError(
                f"{name}: the edges must be a vector of two or more {values.dtype}, not {bins}"
            )
        return bins.detach()
    if limits is None:
        limits = (values.min().item(), values.max().item()) if values.numel() else (0, 1)
    low, high = map(float, limits)
    if as_integer(bins) < 1 or not (isfinite(low) and isfinite(high) and low <= high):
        raise RuntimeError(
            f"{name} needs a bin or more and a finite range, but got {bins} from {low} to {high}"
        )
    margin = 0.5 * (low == high)
    return linspace(low - margin, high + margin, bins + 1, dtype=values.dtype, device=values.device)


def _cells(points: Tensor, edges: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The flat position of each point's nearest bin, and whether it lies in that."""
    cells = _full((len(points),), 0, dtypes.int64, points.device)
    inside = cells == 0
    for values, cuts in zip(points.unbind(1), edges):
        cells = cells * (len(cuts) - 1) + searchsorted(cuts[1:-1], values, right=True)
        inside = inside & (values >= cuts[0]) & (values <= cuts[-1])
    return cells, inside


def _histogram(
    name: str, points: Tensor, bins: Sequence[Any], limits: Any, weight: Tensor | None, density: bool
) -> tuple[Tensor, tuple[Tensor, ...]]:
    """`points` has a row for each point."""
    count, rank = points.shape
    if points.dtype not in (dtypes.float32, dtypes.float64):
        raise NotImplementedError(f"{name} takes float32 or float64 elements, not {points.dtype}")
    if len(bins) != rank or (limits is not None and len(limits) != 2 * rank):
        raise RuntimeError(f"{name} needs bins, and two limits if any, for each of {rank} coordinates")
    if weight is not None and (weight.numel() != count or weight.dtype is not points.dtype):
        raise RuntimeError(f"{name} needs a weight of {points.dtype} for each of {count} points")
    if weight is not None:
        weight = weight.reshape(-1)
    columns = points.detach().unbind(1)
    spans = [None] * rank if limits is None else zip(limits[::2], limits[1::2])
    edges = tuple(_edges(name, *axis) for axis in zip(columns, bins, spans))
    shape = [len(cuts) - 1 for cuts in edges]
    totals, volumes = points.new_zeros(prod(shape), dtype=dtypes.float64), points.new_ones(())
    for start in range(0, max(count, 1), _SLAB):
        part = slice(start, start + _SLAB)
        cells, inside = _cells(points.detach()[part], edges)
        weights = inside if weight is None else weight[part].where(inside, 0)
        totals.index_add_(0, cells, weights.double())
    for cuts in edges:
        volumes = volumes.unsqueeze(-1) * cuts.diff()
    totals = totals.view(shape)
    return (totals / totals.sum() / volumes if density else totals).to(points.dtype), edges


@composite()
def histogram(
    input: Tensor,
    bins: Tensor | int = 100,
    *,
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogram:
    """The count or the total `weight` in each bin, and the bins' edges.

    `bins` is the edges, or a number of equal bins over `range`, which is by default that of the data. A bin
    includes its left edge, and the last its right one too. With `density`, the histogram integrates to 1.
    """
    hist, (edges,) = _histogram("histogram", input.reshape(input.numel(), 1), [bins], range, weight, density)
    return return_types.histogram(hist, edges.clone())


@composite("torch")
def histogramdd(
    input: Tensor,
    bins: int | Sequence[int] | Sequence[Tensor],
    range: Sequence[float] | None = None,
    weight: Tensor | None = None,
    density: bool = False,
) -> return_types.histogramdd:
    """`histogram` of points whose coordinates lie along the last dimension. `range` has two limits each."""
    if input.ndim < 2:
        raise RuntimeError(f"histogramdd needs points of the shape (..., N), not {tuple(input.shape)}")
    each = [bins] * input.shape[-1] if isinstance(bins, int) else bins
    return return_types.histogramdd(
        *_histogram("histogramdd", input.flatten(0, -2), each, range, weight, density)
    )
