"""Window functions. `signal.windows` has more of them, made from the same shapes.

A shape is a function of float64 positions from -1 to 1. A periodic window is one point longer, less its last.
"""

from __future__ import annotations

from collections.abc import Callable
from math import pi
from typing import Any, TypeAlias

from penlight._core import dtypes
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import DeviceLike, layout
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.rules import require_kind
from penlight._ops.creation.factories import allocate, finish
from penlight._ops.creation.ranges import arange
from penlight._ops.pointwise.bessel import i0e

Shape: TypeAlias = Callable[[Tensor], Tensor]
_STRETCH = 1 << 16


def cosine_sum(*weights: float) -> Shape:
    def shape(positions: Tensor) -> Tensor:
        terms = (weight * (order * pi * positions).cos() for order, weight in enumerate(weights[1:], 1))
        return sum(terms, positions.new_full((), weights[0] if weights else 0))

    return shape


def triangle(positions: Tensor) -> Tensor:
    return 1 - positions.abs()


def kaiser_shape(beta: float) -> Shape:
    def shape(positions: Tensor) -> Tensor:
        peak = positions.new_full((), abs(beta))
        heights = peak * (1 - positions**2).sqrt()
        return i0e(heights) / i0e(peak) * (heights - peak).exp()  # i0 itself overflows

    return shape


HANN, BLACKMAN = cosine_sum(0.5, 0.5), cosine_sum(0.42, 0.5, 0.08)


def sampled(shape: Shape, result: Tensor, periodic: bool) -> Tensor:
    """Fills `result`, by stretches that stay small in float64. A window of one point is 1."""
    count = len(result)
    if count <= 1 or result.is_meta:
        return result.fill_(1)
    for start in range(0, count, _STRETCH):
        points = arange(start, min(start + _STRETCH, count), dtype=dtypes.float64, device=result.device)
        result[start : start + _STRETCH] = shape(2 * points / (count - 1 + periodic) - 1)
    return result


def _window(shape: Shape, count: int, periodic: bool, requires_grad: bool, *placement: Any) -> Tensor:
    result = allocate((count,), *placement)
    require_kind("a window", result.dtype, "float")
    return finish(sampled(shape, result, periodic), requires_grad)


def _define_plain(name: str, shape: Shape, what: str) -> None:
    @named(f"{name}_window", f"{what}. Unless `periodic`, it is symmetric.", "torch", tags="whole")
    def _(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
    ) -> Tensor:
        return _window(shape, window_length, periodic, requires_grad, dtype, layout, device, pin_memory)


_define_plain("bartlett", triangle, "A triangular window")
_define_plain("blackman", BLACKMAN, "Blackman's window, a sum of three cosines")
_define_plain("hann", HANN, "A window of one raised cosine")


@composite("torch", tags="whole")
def hamming_window(
    window_length: int,
    periodic: bool = True,
    alpha: float = 0.54,
    beta: float = 0.46,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """`alpha - beta * cos(angle)` over one turn. Unless `periodic`, it is symmetric."""
    shape = cosine_sum(alpha, beta)
    return _window(shape, window_length, periodic, requires_grad, dtype, layout, device, pin_memory)


@composite("torch", tags="whole")
def kaiser_window(
    window_length: int,
    periodic: bool = True,
    beta: float = 12.0,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows. Unless `periodic`, it is symmetric."""
    shape = kaiser_shape(beta)
    return _window(shape, window_length, periodic, requires_grad, dtype, layout, device, pin_memory)
