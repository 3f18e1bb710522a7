"""Order statistics, searches in sorted rows, and histograms."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._dispatch.kernels import tuned
from penlight._dispatch.registry import EXPORTS
from penlight._dispatch.rules import comparison_type
from penlight._ops.indexing import searching
from penlight._ops.reductions import histograms, order_statistics

tuned(order_statistics._index_at_rank)(_C.index_at_rank)
tuned(order_statistics._mode_index)(_C.mode_index)


@tuned(searching._searchsorted)
def _(sequence: Tensor, values: Operand, right: bool, out_int32: bool) -> Any:
    if not isinstance(values, Tensor):
        return NotImplemented
    if values.dtype is not sequence.dtype:
        common = comparison_type([sequence, values])
        sequence, values = sequence.to(common), values.to(common)
    return _C.searchsorted(sequence, values, right, out_int32)


@tuned(histograms._histc, dtypes.float32, dtypes.float64)
def _(input: Tensor, bins: int, min: float, max: float) -> Any:
    if min == max and input.numel():
        min, max = input.amin().item(), input.amax().item()
    return _C.count_in_bins(input, bins, min, max)


@tuned(EXPORTS["torch"]["bincount"], dtypes.int64)
def _(input: Tensor, weights: Tensor | None, minlength: int) -> Any:
    return _C.count_integers(input, minlength) if weights is None else NotImplemented
