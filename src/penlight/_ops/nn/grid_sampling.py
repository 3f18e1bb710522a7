"""Samples images and volumes at given points. A point is (x, y) or (x, y, z), each from -1 to 1."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from math import prod
from operator import and_, mul
from typing import Any, TypeAlias

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.rules import widened
from penlight._names import upcalls
from penlight._ops.creation.ranges import arange
from penlight._ops.nn.interpolation import cubic_weight
from penlight._ops.shape.broadcasting import meshgrid
from penlight._ops.shape.joins import stack

_MODES = ("bilinear", "nearest", "bicubic")
_PADDINGS = ("zeros", "border", "reflection")

# One neighbour of every point along one dimension: its position, whether that lies inside, and its weight.
Tap: TypeAlias = tuple[Tensor, Tensor, Tensor | int]


def _padded(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection":
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        if span:
            phase = (position - low) % (2 * span)
            position = low + phase.where(phase < span, 2 * span - phase)
    return position.where(position > 0, 0).masked_fill(position >= size - 1, size - 1)


def _centres(coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    """The points, in samples from the first one."""
    centres = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    return centres if mode == "bicubic" else _padded(centres, size, padding_mode, align_corners)


def _taps(centres: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool) -> list[Tap]:
    def tap(position: Tensor, weight: Tensor | int) -> Tap:
        inside = (position >= 0) & (position <= size - 1)
        return position.where(inside, 0).long(), inside, weight

    if mode == "nearest":
        return [tap(centres.detach().round(), 1)]
    below = centres.detach().floor()
    past = centres - below
    if mode == "bilinear":
        return [tap(below, 1 - past), tap(below + 1, past)]
    distances = {-1: past + 1, 0: past, 1: 1 - past, 2: 2 - past}
    return [
        tap(_padded(below + offset, size, padding_mode, align_corners), cubic_weight(distance))
        for offset, distance in distances.items()
    ]


def _read(input: Tensor, centres: Sequence[Tensor], *options: Any) -> Tensor:
    """(N, C, points), from `centres` of (N, 1, points) for each dimension. The options are `_taps`' own."""
    batch, channels, *sizes = input.shape
    samples = input.reshape(batch, channels, prod(sizes))

    def term(corner: tuple[Tap, ...]) -> Tensor:
        positions, insides, weights = zip(*corner)
        flat = positions[0]
        for position, size in zip(positions[1:], sizes[1:]):
            flat = flat * size + position
        values = samples.gather(2, flat.expand(-1, channels, -1))
        return values.where(reduce(and_, insides), 0) * reduce(mul, weights)

    terms = map(term, product(*(_taps(along, size, *options) for along, size in zip(centres, sizes))))
    return sum(terms, next(terms))


@composite()
def _read_bilinear(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return _read(images, (rows, columns), "bilinear", "zeros", False)


@composite()
def _read_nearest(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    return _read(images, (rows, columns), "nearest", "zeros", False)


@composite()
def _read_bicubic(images: Tensor, rows: Tensor, columns: Tensor, padding: int, align_corners: bool) -> Tensor:
    return _read(images, (rows, columns), "bicubic", _PADDINGS[padding], align_corners)


def _check_grid(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    if mode not in _MODES or padding_mode not in _PADDINGS:
        raise ValueError(
            f"grid_sample needs a mode among {_MODES} and a padding_mode among {_PADDINGS}, "
            f"but got {mode!r} and {padding_mode!r}"
        )
    rank = input.ndim - 2
    fits = rank in (2, 3) and grid.ndim == input.ndim and (len(grid), grid.shape[-1]) == (len(input), rank)
    if not fits or 0 in input.shape[2:]:
        raise RuntimeError(
            "grid_sample needs the shapes (N, C, H, W) and (N, h, w, 2), or (N, C, D, H, W) and "
            f"(N, d, h, w, 3), with a sample to read; got {tuple(input.shape)} and {tuple(grid.shape)}"
        )
    if mode == "bicubic" and rank == 3:
        raise RuntimeError("grid_sample: the bicubic mode is for images, not volumes")
    if grid.dtype is not input.dtype or not input.is_floating_point():
        raise RuntimeError(
            f"grid_sample needs one floating-point dtype, but got {input.dtype} and {grid.dtype}"
        )


@composite("functional", autocast="cpu:float32 cuda:widest")
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The input's values at the points of `grid`.

    With `align_corners`, -1 and 1 are the centres of the outermost samples, and otherwise their outer edges.
    """
    _check_grid(input, grid, mode, padding_mode)
    (batch, channels, *sizes), shape = input.shape, grid.shape[1:-1]
    options = (mode, padding_mode, bool(align_corners))
    coordinates = widened(grid).reshape(batch, 1, prod(shape), len(sizes)).unbind(-1)[::-1]
    centres = [_centres(along, size, *options) for along, size in zip(coordinates, sizes)]
    if mode == "bicubic":
        total = _read_bicubic(widened(input), *centres, _PADDINGS.index(padding_mode), bool(align_corners))
    elif len(sizes) == 2:
        total = (_read_bilinear if mode == "bilinear" else _read_nearest)(widened(input), *centres)
    else:
        total = _read(widened(input), centres, *options)
    if mode == "nearest" and grid.requires_grad:  # the grid's gradient is zero, not missing
        total = total + grid[:0].sum()
    return total.to(input.dtype).reshape(batch, channels, *shape)


def _define_sampler(name: str, ranks: Ints) -> None:
    @named(
        name,
        "`nn.functional.grid_sample`, with the modes given by their numbers.",
        "torch",
        autocast="cpu:float32" if name == "grid_sampler" else "",
    )
    def _(
        input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
    ) -> Tensor:
        if input.ndim not in ranks or not {interpolation_mode, padding_mode} <= {0, 1, 2}:
            raise RuntimeError(
                f"{name} needs a rank among {ranks} and modes from 0 to 2, but got the shape "
                f"{tuple(input.shape)} and the modes {interpolation_mode} and {padding_mode}"
            )
        return grid_sample(input, grid, _MODES[interpolation_mode], _PADDINGS[padding_mode], align_corners)


_define_sampler("grid_sampler", (4, 5))
_define_sampler("grid_sampler_2d", (4,))
_define_sampler("grid_sampler_3d", (5,))


@composite("functional torch:affine_grid_generator", autocast="cpu:lower")
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """The grid that has `grid_sample` apply the matrices `theta`, for a result of (N, C, [D,] H, W)."""
    rank = len(size) - 2
    if not theta.is_floating_point():
        raise ValueError(f"affine_grid needs floating-point matrices, not {theta.dtype}")
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid makes grids for sizes of 4 or 5 dimensions, not for {size}")
    if theta.shape[1:] != (rank, rank + 1) or min(size) < 1:
        raise ValueError(
            f"affine_grid needs positive sizes and matrices of shape (N, {rank}, {rank + 1}), "
            f"but got {size} and {tuple(theta.shape)}"
        )
    if len(theta) != size[0]:
        raise RuntimeError(f"affine_grid got {len(theta)} matrices for a batch of {size[0]}")
    matrices = widened(theta)

    def centres(length: int) -> Tensor:
        doubled = arange(1 - length, length, 2, dtype=matrices.dtype, device=theta.device)
        return doubled / (max(length - 1, 1) if align_corners else length)

    axes = meshgrid([centres(length) for length in size[2:]], indexing="ij")
    points = stack(axes[::-1], -1).view(-1, rank)
    with upcalls.keeping_tables(theta):
        moved = points @ matrices[:, :, :rank].mT + matrices[:, None, :, rank]
    return moved.to(theta.dtype).reshape(size[0], *size[2:], rank)
