"""Sums, extremes, variances and the usual norms."""

from math import inf
from typing import Any

from penlight import _C, _dtypes
from penlight._ops import reductions, statistics
from penlight._ops.registry import tuned
from penlight._tensor import Tensor
from penlight._types import Ints

tuned(reductions.sum)(_C.sum)
tuned(reductions.mean)(_C.mean)
tuned(reductions.amax)(_C.amax)
tuned(reductions.amin)(_C.amin)
tuned(reductions.argmax)(_C.argmax)
tuned(reductions.argmin)(_C.argmin)
tuned(reductions._max_along)(_C.max_along)
tuned(reductions._min_along)(_C.min_along)
tuned(statistics._var)(_C.var)
tuned(statistics._std)(_C.std)


@tuned(statistics._norm)
def _(input: Tensor, order: float, dim: Ints | None, keepdim: bool) -> Any:
    if order in (1, inf) and input.is_floating_point():
        return _C.sum(input.abs(), dim, keepdim, None) if order == 1 else _C.amax(input.abs(), dim, keepdim)
    return _C.euclidean_norm(input, order, dim, keepdim)


def _tune_logic(op: _C.Op, extreme: Any) -> None:
    @tuned(op, _dtypes.bool)
    def _(input: Tensor, dim: Ints | None, keepdim: bool) -> Any:
        return extreme(input, dim, keepdim) if dim != () else NotImplemented


_tune_logic(reductions.any, _C.amax)
_tune_logic(reductions.all, _C.amin)
