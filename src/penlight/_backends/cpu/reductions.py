"""Sums, products, extremes, variances and the usual norms."""

from math import inf
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.kernels import tuned
from penlight._ops.pointwise import comparison
from penlight._ops.reductions import basic, statistics
from penlight._ops.reductions.common import reduced_shape

_FIRST_RUN = 1 << 12

tuned(basic.sum)(_C.sum)
tuned(basic.mean)(_C.mean)
tuned(basic.nansum, dtypes.float32, dtypes.float64, *dtypes.HALVES)(_C.nansum)
tuned(basic.amax)(_C.amax)
tuned(basic.amin)(_C.amin)
tuned(basic.argmax)(_C.argmax)
tuned(basic.argmin)(_C.argmin)
tuned(basic._max_along)(_C.max_along)
tuned(basic._min_along)(_C.min_along)
tuned(statistics._var)(_C.var)
tuned(statistics._std)(_C.std)


@tuned(basic.prod)
def _(input: Tensor, dim: int | None, keepdim: bool, dtype: dtypes.dtype | None) -> Any:
    if dtype not in (None, input.dtype) or not (input.is_floating_point() or input.dtype is dtypes.int64):
        return NotImplemented
    result = _C.line_products(input.flatten(), 0) if dim is None else _C.line_products(input, dim)
    if result is NotImplemented or (keepdim and dim is not None):
        return result
    return result.view(reduced_shape(input.shape, dim, keepdim)).clone()


@tuned(comparison.equal)
def _(input: Tensor, other: Tensor) -> Any:
    """Compares ever longer runs, so that an early difference ends the work."""
    if input.numel() <= _FIRST_RUN or input.shape != other.shape:
        return NotImplemented
    if not (input.is_contiguous() and other.is_contiguous()):
        return NotImplemented
    input, other, start = input.view(-1), other.view(-1), 0
    while start < input.numel():
        stop = max(_FIRST_RUN, 16 * start)
        if not (input[start:stop] == other[start:stop]).all():
            return False
        start = stop
    return True


@tuned(statistics._norm)
def _(input: Tensor, order: float, dim: Ints | None, keepdim: bool) -> Any:
    if order in (1, inf) and input.is_floating_point():
        return _C.sum(input.abs(), dim, keepdim, None) if order == 1 else _C.amax(input.abs(), dim, keepdim)
    return _C.euclidean_norm(input, order, dim, keepdim)


def _tune_logic(op: _C.Op, extreme: Any) -> None:
    @tuned(op, dtypes.bool, dtypes.uint8)
    def _(input: Tensor, dim: Ints | None, keepdim: bool) -> Any:
        result = extreme(input, dim, keepdim) if dim != () else NotImplemented
        return result if result is NotImplemented or input.dtype is dtypes.bool else result.clamp(max=1)


_tune_logic(basic.any, _C.amax)
_tune_logic(basic.all, _C.amin)
