"""Distances between rows, with no table of their differences."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from penlight import _C
from penlight._core.dtypes import bfloat16, float16, float32, float64
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, result_of, tuned
from penlight._dispatch.rules import widened
from penlight._ops.reductions.distances import _CDIST_MODES, _MOST_DIRECT_POINTS, cdist, pdist

_TYPES = (float16, bfloat16, float32, float64)
_MOST_DIRECT_FEATURES = 16  # up to here, differences take fewer passes than a matrix product does
_ORDINARY_ORDERS = (1e-3, 20)  # powers beyond these leave the range of float64 too soon


def _measured(points: Tensor, others: Tensor | None, p: float) -> Any:
    """The distances, and what backward needs: the same before they are rounded to a half type."""
    if not points.numel() or not (_ORDINARY_ORDERS[0] <= p <= _ORDINARY_ORDERS[1] or p == float("inf")):
        return NotImplemented
    wide = _C.distances(widened(points), others, p)
    if wide is NotImplemented:
        return wide
    return (wide, None) if wide.dtype is points.dtype else (wide.to(points.dtype), wide)


def _in_one_batch(x1: Tensor, x2: Tensor) -> tuple[Tensor, Tensor]:
    if x1.shape[:-2] == x2.shape[:-2]:
        return x1, x2
    batch = _C.broadcast_shapes([x1.shape[:-2], x2.shape[:-2]])
    return x1.expand(*batch, -1, -1), x2.expand(*batch, -1, -1)


@fused(cdist, *_TYPES)
def _cdist(x1: Tensor, x2: Tensor, p: float, compute_mode: str) -> Any:
    if compute_mode not in _CDIST_MODES or x1.dtype is not x2.dtype or not x2.numel():
        return NotImplemented
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        return NotImplemented
    many = max(x1.shape[-2], x2.shape[-2]) > _MOST_DIRECT_POINTS and x1.shape[-1] > _MOST_DIRECT_FEATURES
    if p == 2 and (compute_mode == _CDIST_MODES[1] or (compute_mode == _CDIST_MODES[0] and many)):
        return NotImplemented
    return _measured(*_in_one_batch(x1, x2), p)


@derivative(cdist, "x1", "x2")
def _(
    grad: Tensor,
    x1: Tensor,
    x2: Tensor,
    p: float,
    result: Tensor,
    saved: Tensor | None,
    needs: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    distances = result if saved is None else saved
    x1, x2 = _in_one_batch(x1, x2)
    return (
        _C.distances_backward(grad, distances, x1, x2, p, False) if needs[0] else None,
        _C.distances_backward(grad, distances, x2, x1, p, True) if needs[1] else None,
    )


@fused(pdist, *_TYPES)
def _pdist(input: Tensor, p: float) -> Any:
    return _measured(input, None, p) if input.ndim == 2 else NotImplemented


@derivative(pdist, "input")
def _(grad: Tensor, input: Tensor, p: float, result: Tensor, saved: Tensor | None) -> Tensor:
    return _C.distances_backward(grad, result if saved is None else saved, input, None, p, False)


tuned(cdist, *_TYPES)(result_of(_cdist))
tuned(pdist, *_TYPES)(result_of(_pdist))
