"""Windows of `M` points: symmetric ones for filters, or with `sym=False` periodic ones for spectra."""

from __future__ import annotations

from collections.abc import Iterable
from math import pi
from operator import index
from typing import TypedDict, Unpack

from penlight._core import dtypes as _dtypes
from penlight._core import value_types as _types
from penlight._core.defaults import get_default_dtype
from penlight._core.tensor import Tensor
from penlight._ops.creation.factories import finish
from penlight._ops.creation.ranges import arange
from penlight._ops.signal.windows import BLACKMAN, HANN, Shape, cosine_sum, kaiser_shape, sampled, triangle

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine", "general_hamming",
    "hamming", "hann", "kaiser", "nuttall",
]  # fmt: skip


class Options(TypedDict, total=False):
    """The keywords that every window takes besides `sym`."""

    dtype: _dtypes.dtype | None
    layout: _types.layout
    device: _types.DeviceLike | None
    requires_grad: bool


def _from_indices(
    formula: Shape,
    M: int,
    *,
    dtype: _dtypes.dtype | None = None,
    layout: _types.layout = _types.strided,
    device: _types.DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    dtype = dtype or get_default_dtype()
    if index(M) < 0:
        raise ValueError(f"a window needs 0 or more points, but got M={M}")
    if dtype not in (_dtypes.float32, _dtypes.float64) or layout is not _types.strided:
        raise ValueError(f"a window is a strided tensor of float32 or float64, but got {layout} and {dtype}")
    return finish(formula(arange(M, dtype=_dtypes.float64, device=device)).to(dtype), requires_grad)


def _from_shape(shape: Shape, M: int, sym: bool, options: Options) -> Tensor:
    return _from_indices(lambda indices: sampled(shape, indices, not sym), M, **options)


def _middle(M: int, sym: bool) -> float:
    return (M - 1 if sym or M == 1 else M) / 2


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle."""
    return _from_shape(triangle, M, sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's sum of three cosines."""
    return _from_shape(BLACKMAN, M, sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """One raised cosine."""
    return _from_shape(HANN, M, sym, options)


def general_cosine(M: int, *, a: Iterable[float], sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """The sum of `a[k] * cos(k * angle)`, for angles from -pi to pi."""
    if not (weights := tuple(a)):
        raise ValueError("general_cosine needs at least one coefficient in a")
    return _from_shape(cosine_sum(*weights), M, sym, options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_cosine` with the coefficients `alpha` and `1 - alpha`."""
    return general_cosine(M, a=(alpha, 1 - alpha), sym=sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """`general_hamming` with its usual `alpha`."""
    return general_hamming(M, sym=sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Nuttall's sum of four cosines with the lowest side lobes."""
    return general_cosine(M, a=(0.3635819, 0.4891775, 0.1365995, 0.0106411), sym=sym, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    if beta < 0:
        raise ValueError(f"kaiser needs a beta of 0 or more, but got {beta}")
    return _from_shape(kaiser_shape(beta), M, sym, options)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Half a turn of a sine, sampled midway between points so that no end is zero."""
    return _from_indices(lambda at: ((at + 0.5) * (pi / (2 * _middle(M, sym) + 1 or 1))).sin(), M, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """A bell curve with a deviation of `std` points."""
    if std <= 0:
        raise ValueError(f"gaussian needs a std above 0, but got {std}")
    return _from_indices(lambda at: (-0.5 * ((at - _middle(M, sym)) / std) ** 2).exp(), M, **options)


def exponential(
    M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """`exp(-abs(index - center) / tau)`, by default about the middle."""
    if tau <= 0:
        raise ValueError(f"exponential needs a tau above 0, but got {tau}")
    if sym and center is not None:
        raise ValueError("a symmetric window's center is its middle; pass sym=False to move it")
    peak = _middle(M, sym) if center is None else center
    return _from_indices(lambda at: (-(at - peak).abs() / tau).exp(), M, **options)
