"""Lookups of whole rows, and scatters that give the same bits on every run."""

from __future__ import annotations

from math import prod
from typing import Any

from penlight import _C
from penlight._backends.cuda.launch import kernel
from penlight._backends.cuda.memory import address, conforms, empty
from penlight._core.dtypes import DTYPES, int32, int64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints, Number
from penlight._dispatch.kernels import tuned, tuned_in_place
from penlight._ops.indexing import selections, sorting
from penlight._ops.nn import embedding


def is_in_range(indices: Tensor, size: int, ignored: int = 0) -> bool:
    """It waits for the device, so that a bad index raises at its own call, with nothing written."""
    found = _C.full((), 0, int32, CUDA)
    kernel("indexing.cu", "find_stray", int64).each(indices.numel(), indices.to(int64), size, ignored, found)
    return size > 0 and not found.item()


def write_rows(target: int, places: Tensor, values: Tensor, combine: str | None) -> None:
    """Combines each row of `values` into the row that `places` names, counted from the address `target`."""
    rows = places.numel()
    order = sorting._ranking(places.reshape(rows), 0, False, rows)
    write = kernel("scatter.cu", "write_rows", values.dtype, COMBINE=combine or "replace")
    write.each(values.numel(), target, places, order, rows, values.numel() // rows, values)


def _read_rows(table: Tensor, dim: int, indices: Tensor, shape: Ints) -> Any:
    if not table.ndim or not is_in_range(indices, table.shape[dim]):
        return NotImplemented
    result, width = empty(shape, table.dtype), prod(table.shape[dim % table.ndim + 1 :])
    read = kernel("indexing.cu", "read_rows", table.dtype)
    read.each(result.numel(), table, indices.to(int64), table.shape[dim], indices.numel(), width, result)
    return result


_REAL = tuple(kind for kind in DTYPES if not kind.is_complex)


@tuned(embedding._embedding, *_REAL, on=CUDA)
def _(weight: Tensor, indices: Tensor, *options: Any) -> Any:
    return _read_rows(weight, 0, indices, embedding._embedding.rule(weight, indices, *options).shape)


@tuned(selections.index_select, *_REAL, on=CUDA)
def _(input: Tensor, dim: int, index: Tensor) -> Any:
    return _read_rows(input, dim, index, selections.index_select.rule(input, dim, index).shape)


@tuned_in_place(selections.index_add, on=CUDA)
def _(target: Tensor, input: Tensor, dim: int, index: Tensor, source: Tensor, alpha: Number) -> Any:
    selections.index_add.rule(input, dim, index, source, alpha)
    is_plain = (
        target is input
        and not any(_C.same_storage(target, each) for each in (index, source))  # threads would race
        and target.ndim
        and dim == 0
        and alpha == 1
        and index.is_cuda
        and source.is_cuda
        and conforms(target)
    )
    if not (is_plain and source.numel() and is_in_range(index, len(target))):
        return NotImplemented
    return write_rows(address(target), index.to(int64), source, "add")
