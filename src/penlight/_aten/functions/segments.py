"""Runs of rows that offsets mark out, as graph libraries and compressed sparse tensors have them."""

from __future__ import annotations

import math
from typing import Any

from penlight._aten.functions.own import own, torch
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Number

_REDUCTIONS = {
    "sum": ("sum", 0),
    "mean": ("sum", 0),
    "prod": ("prod", 1),
    "max": ("amax", -math.inf),
    "min": ("amin", math.inf),
}


def _index_type(out_int32: bool) -> dtypes.dtype:
    return dtypes.int32 if out_int32 else dtypes.int64


@own()
def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Tensor:
    """Where each of `size` rows starts among sorted row numbers, and where the last one ends."""
    rows = torch["arange"](size + 1, device=input.device)
    return torch["searchsorted"](input.long().contiguous(), rows).to(_index_type(out_int32))


@own()
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Tensor:
    """The row and the column of each entry, or with `transpose` the column and the row."""
    pair = [torch["repeat_interleave"](crow_indices.diff().long()), col_indices.long()]
    return torch["stack"](pair[::-1] if transpose else pair).to(_index_type(out_int32))


@own()
def segment_reduce(
    data: Tensor,
    reduce: str,
    *,
    lengths: Tensor | None = None,
    indices: Tensor | None = None,
    offsets: Tensor | None = None,
    axis: int = 0,
    unsafe: bool = False,
    initial: Number | None = None,
) -> Tensor:
    """Reduces each run along `axis`. `lengths` or `offsets` has the dimensions of `data` up to that."""
    reduce = {"amax": "max", "amin": "min"}.get(reduce, reduce)
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"segment_reduce: reduce is one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    if offsets is None:
        if lengths is None or indices is not None:
            raise RuntimeError("segment_reduce needs lengths or offsets, and takes no indices")
        if not unsafe and ((lengths < 0).any() or (lengths.sum(-1) != data.size(axis)).any()):
            raise RuntimeError(f"segment_reduce: the lengths must divide up {data.size(axis)} elements")
        offsets = torch["cat"]([lengths.new_zeros(*lengths.shape[:-1], 1), lengths.cumsum(-1)], -1)
    if axis % data.ndim != offsets.ndim - 1:
        raise RuntimeError(f"segment_reduce: axis must be the last dimension of the runs, not {axis}")
    axis, count = offsets.ndim - 1, offsets.shape[-1] - 1
    places = torch["arange"](data.shape[axis], device=data.device).expand(data.shape[: axis + 1]).contiguous()
    # Run 0 and the last one take what lies before and after the offsets.
    runs = torch["searchsorted"](offsets.long().contiguous(), places, right=True)
    spread = (..., *[None] * (data.ndim - axis - 1))
    how, identity = _REDUCTIONS[reduce]
    start = data.new_full(
        (*data.shape[:axis], count + 2, *data.shape[axis + 1 :]), identity if initial is None else initial
    )
    totals = start.scatter_reduce(axis, runs[spread].expand_as(data), data, how).narrow(axis, 1, count)
    sizes = offsets.diff()[spread]
    return (
        totals.contiguous()
        if reduce != "mean"
        else totals / (sizes if initial is None else sizes.clamp(min=1))
    )


_segment_reduce = segment_reduce


@own()
def _sparse_addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return input.addmm(mat1, mat2, beta=beta, alpha=alpha)


@own()
def _pin_memory(input: Tensor, device: Any = None) -> Tensor:
    return input.pin_memory()
