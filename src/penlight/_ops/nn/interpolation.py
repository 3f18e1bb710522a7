"""Resizes signals, images and volumes, one dimension at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import ceil, floor, prod
from operator import index as as_integer
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format, device
from penlight._dispatch.arrays import write_at
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.plans import remembered
from penlight._dispatch.registry import OPS
from penlight._dispatch.rules import format_of
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._names import upcalls
from penlight._ops.creation.ranges import arange
from penlight._ops.indexing.selections import index_select

_NEAREST_SHIFTS = {"nearest": 0.0, "nearest-exact": 0.5}
_RANKS = {"linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2, "lanczos": 2}
# The parameter of Keys' cubic kernel: OpenCV's choice for plain resampling, and Pillow's with antialiasing.
_SHARP, _SMOOTH = -0.75, -0.5
_LANCZOS_RADIUS = 3
# Weights for bytes have at most this many bits of fraction, and as many as let the largest fit in an int16.
_BYTE_WEIGHT_BITS, _INT16_END = 22, 1 << 15


def cubic_weight(distance: Tensor, a: float = _SHARP) -> Tensor:
    """Keys' kernel, for a distance from 0 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return near.where(distance < 1, far)


def _filter(mode: str, antialias: bool) -> tuple[int, Callable[[Tensor], Tensor]]:
    """The radius, and the weight at a distance up to that."""
    if mode == "lanczos":
        return _LANCZOS_RADIUS, lambda distance: distance.sinc() * (distance / _LANCZOS_RADIUS).sinc()
    if mode == "bicubic":
        return 2, lambda distance: cubic_weight(distance, _SMOOTH if antialias else _SHARP)
    return 1, lambda distance: 1 - distance


class _Axis:
    """One dimension's change of length. `step` is the distance between new samples, in old ones."""

    def __init__(
        self, old: int, new: int, factor: float | None, align_corners: bool, type: dtype, where: device
    ) -> None:
        self.old_length, self.align_corners = old, align_corners
        self.samples = arange(new, dtype=type, device=where)
        if align_corners:
            self.step = (old - 1) / (new - 1) if new > 1 else 0.0
        else:
            self.step = 1 / factor if factor else old / new

    def _inside(self, positions: Tensor) -> Tensor:
        return positions.double().clamp(0, self.old_length - 1).long()

    def _range(self, first: int, end: int) -> Tensor:
        return arange(first, end, device=self.samples.device).unsqueeze(1)

    def nearest(self, shift: float) -> Tensor:
        return self._inside((self.samples.float() + shift) * self.step)

    def taps(self, mode: str) -> tuple[Tensor, Tensor]:
        """Positions and weights, a row for each tap. Samples beyond an edge repeat it."""
        radius, weight = _filter(mode, False)
        centres = self.samples * self.step if self.align_corners else (self.samples + 0.5) * self.step - 0.5
        if radius == 1:
            centres = centres.clamp(min=0)
        positions = centres.floor() + self._range(1 - radius, 1 + radius)
        return self._inside(positions), weight((positions - centres).abs())

    def antialiased_taps(self, mode: str) -> tuple[Tensor, Tensor]:
        """The filter widens as the signal shrinks. What falls beyond an edge is left out."""
        (radius, weight), stretch = _filter(mode, True), max(self.step, 1.0)
        centres = (self.samples + 0.5) * self.step - 0.5
        count = min(ceil(2 * radius * stretch), self.old_length)
        positions = ((centres - radius * stretch).floor() + 1).clamp(min=0) + self._range(0, count)
        distances = (positions - centres).abs() / stretch
        weights = weight(distances).where((distances < radius) & (positions < self.old_length), 0)
        return self._inside(positions), weights / weights.sum(0)


def _in_fixed_point(positions: Tensor, weights: Tensor, merge: bool) -> tuple[Tensor, Tensor]:
    """The taps for bytes, rounded as PyTorch's are. With `merge`, those that repeat an edge become one."""
    if merge:
        is_first = positions.diff(dim=0, prepend=positions[:1] - 1) != 0
        weights = (weights * (positions.unsqueeze(1) == positions)).sum(1) * is_first
    scales = arange(_BYTE_WEIGHT_BITS + 1, dtype=weights.dtype, device=weights.device).exp2()
    scale = scales.where(weights.max() * scales + 0.5 < _INT16_END, 1).max()
    whole = (weights.abs() * scale + 0.5).floor() * weights.sign()
    return positions, (whole * ((1 << _BYTE_WEIGHT_BITS) / scale)).int()


@remembered
def _plan(
    old: int,
    new: int,
    factor: float | None,
    mode: str,
    align_corners: bool,
    antialias: bool,
    type: dtype,
    where: device,
) -> Any:
    """What one dimension's new samples read: positions, or positions and weights, or None to stay."""
    axis = _Axis(old, new, factor, align_corners, dtypes.float64 if type is dtypes.uint8 else type, where)
    if mode in _NEAREST_SHIFTS:
        return axis.nearest(_NEAREST_SHIFTS[mode])
    if new == old and (mode != "bicubic" or antialias or axis.step == 1 or type is dtypes.uint8):
        return None
    taps = axis.antialiased_taps(mode) if antialias else axis.taps(mode)
    return _in_fixed_point(*taps, merge=not antialias) if type is dtypes.uint8 else taps


def _blend_rule(input: Tensor, dim: int, positions: Tensor, weights: Tensor, reach: int, back: bool) -> Spec:
    return Spec(
        (*input.shape[:dim], reach if back else positions.shape[1], *input.shape[dim + 1 :]), input.dtype
    )


@primitive(_blend_rule, tangent="input")
def _blend(
    xp: ArrayModule, input: Array, dim: int, positions: Array, weights: Array, reach: int, back: bool
) -> Array:
    """Slice `i` along `dim` is the sum of `weights[k, i]` times the slices `positions[k, i]`, of `reach`.

    With `back` it is the transposed map, which spreads each slice over its positions.
    """
    slices = xp.moveaxis(input, dim, -1)
    totals = xp.zeros((*slices.shape[:-1], reach if back else positions.shape[1]), input.dtype)
    for places, factors in zip(positions, weights):
        if back:
            write_at(xp, totals, (..., places), slices * factors, "add")
        else:
            totals += slices[..., places] * factors
    return xp.moveaxis(totals, -1, dim)


@derivative(_blend, "input")
def _(grad: Tensor, dim: int, positions: Tensor, weights: Tensor, reach: int, back: bool) -> Tensor:
    return _blend(grad, dim, positions, weights, reach, not back)


@composite()
def _blend_bytes(input: Tensor, dim: int, positions: Tensor, weights: Tensor) -> Tensor:
    """`_blend` of uint8, with weights from `_in_fixed_point`. In float64 the sums are exact."""
    fractions = weights.double() / (1 << _BYTE_WEIGHT_BITS)
    totals = _blend(input.double(), dim, positions, fractions, input.shape[dim], False)
    return (totals + 0.5).floor().clamp(0, 255).to(dtypes.uint8)


def _for_each_dim(name: str, value: Any, rank: int) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * rank
    if len(value) != rank:
        raise ValueError(
            f"interpolate: {name} needs one number, or one for each of {rank} dimensions, not {value}"
        )
    return value


def _new_lengths(
    input: Tensor, size: Any, scale_factor: Any, recompute: bool
) -> tuple[list[int], Sequence[Any]]:
    """The lengths, and the factors that place the samples; None where the ratio of the lengths does."""
    old = input.shape[2:]
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ValueError(
            "interpolate needs either size or scale_factor; recompute_scale_factor goes with the latter"
        )
    factors: Sequence[Any] = [None] * len(old)
    if size is not None:
        lengths = [as_integer(length) for length in _for_each_dim("size", size, len(old))]
    else:
        given = [float(factor) for factor in _for_each_dim("scale_factor", scale_factor, len(old))]
        lengths = [floor(length * factor) for length, factor in zip(old, given)]
        factors = factors if recompute else given
    if min(*lengths, *input.shape[1:]) < 1:
        raise RuntimeError(
            f"interpolate needs sizes above 0, but would resize {tuple(input.shape)} to {lengths}"
        )
    return lengths, factors


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    rank = input.ndim - 2
    if align_corners is not None and (mode in _NEAREST_SHIFTS or mode == "area"):
        raise ValueError(f"interpolate: the {mode} mode does not take align_corners")
    if antialias and not _RANKS.get(mode) == rank == 2:
        raise ValueError("interpolate: antialias is for images, in the bilinear, bicubic and lanczos modes")
    if rank not in (1, 2, 3) or not (mode in _NEAREST_SHIFTS or mode == "area" or _RANKS.get(mode) == rank):
        modes = [*_NEAREST_SHIFTS, "area", *(name for name in _RANKS if _RANKS[name] == rank)]
        raise NotImplementedError(
            f"interpolate takes (N, C) and 1 to 3 more dimensions, and a mode among {modes}; "
            f"got the shape {tuple(input.shape)} and {mode!r}"
        )
    if mode == "lanczos" and (align_corners or not antialias):
        raise ValueError("interpolate: the lanczos mode needs antialias=True, and does not align corners")
    if not input.is_floating_point() and input.dtype is not dtypes.uint8:
        raise NotImplementedError(f"interpolate takes floating-point or uint8 elements, not {input.dtype}")


@composite("functional", autocast="cuda:float32")
def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resizes the dimensions after (N, C) to `size`, or by `scale_factor`.

    The modes are nearest, nearest-exact, area, linear, bilinear, trilinear, bicubic and lanczos. With
    `align_corners` the centres of the outermost samples stay in place, and without it their outer edges do.
    """
    _check_mode(input, mode, align_corners, antialias)
    lengths, factors = _new_lengths(input, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return OPS[f"adaptive_avg_pool{len(lengths)}d"](input, lengths)
    format = format_of(input)
    working_type = input.dtype if input.dtype in (dtypes.float64, dtypes.uint8) else dtypes.float32
    result = input if mode in _NEAREST_SHIFTS else input.to(working_type)
    first = 2 if format is contiguous_format else 1
    if first == 1:  # the passes then run over whole pixels, and leave the result channels-last
        result = result.movedim(1, -1)
    options = (mode, bool(align_corners), antialias, working_type, input.device)
    axes = range(len(lengths))
    shrinks = prod(lengths) < prod(input.shape[2:])  # then whole rows are dropped before single samples
    with upcalls.keeping_tables(input):
        for axis in axes if mode in _NEAREST_SHIFTS and shrinks else reversed(axes):
            old = input.shape[2 + axis]
            reads = _plan(old, lengths[axis], factors[axis], *options)
            if mode in _NEAREST_SHIFTS:
                result = index_select(result, first + axis, reads)
            elif reads and working_type is dtypes.uint8:
                result = _blend_bytes(result, first + axis, *reads)
            elif reads:
                result = _blend(result, first + axis, *reads, old, False)
    if first == 1:
        result = result.movedim(-1, 1)
    return (result.clone() if _C.same_storage(result, input) else result.to(input.dtype)).contiguous(format)


@composite("functional")
def upsample(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """An older name for `interpolate`."""
    return interpolate(input, size, scale_factor, mode, align_corners)


@composite("functional")
def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` in the nearest mode."""
    return interpolate(input, size, scale_factor)


@composite("functional")
def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` in the bilinear mode, with aligned corners."""
    return interpolate(input, size, scale_factor, "bilinear", True)
