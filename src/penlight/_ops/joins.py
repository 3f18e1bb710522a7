"""Ops that put tensors side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import combinations as distinct_choices
from itertools import combinations_with_replacement
from typing import Any

from penlight import _C, _dtypes
from penlight._ops.broadcasting import meshgrid, raised
from penlight._ops.registry import composite, derivative, native_primitive
from penlight._ops.rules import format_of, format_strides, wrap_dim
from penlight._tensor import Tensor
from penlight._types import Ints, contiguous_format


@native_primitive()
def _cat(core: Any, tensors: Sequence[Tensor], dim: int) -> Tensor:
    shapes = [list(tensor.shape) for tensor in tensors]
    lengths = [shape.pop(dim) if dim < len(shape) else -1 for shape in shapes]
    if -1 in lengths or shapes.count(shapes[0]) != len(shapes):
        found = [tuple(tensor.shape) for tensor in tensors]
        raise RuntimeError(f"cat: the shapes must agree except in dimension {dim}, but they are {found}")
    if len({tensor.is_meta for tensor in tensors}) > 1:
        raise RuntimeError("cat: some tensors are on meta and some on cpu; move them to one device with to()")
    shape = (*shapes[0][:dim], sum(lengths), *shapes[0][dim:])
    formats = set(map(format_of, tensors))
    strides = format_strides(shape, formats.pop() if len(formats) == 1 else contiguous_format)
    dtype = reduce(core.promote_types, {tensor.dtype for tensor in tensors})
    result, start = core.empty(shape, strides, dtype, tensors[0].is_meta), 0
    for tensor, length in zip(tensors, lengths):
        core.assign(core.slice(result, dim, start, start + length, 1), None, tensor)
        start += length
    return result


@derivative(_cat, "tensors")
def _(grad: Tensor, tensors_shape: Sequence[Ints], dim: int) -> tuple[Tensor, ...]:
    return grad.split_with_sizes([shape[dim] for shape in tensors_shape], dim)


@composite("torch torch:concat torch:concatenate")
def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors along an existing dimension. One of shape (0,) fits anywhere."""
    if not tensors:
        raise ValueError("cat needs at least one tensor")
    ranks = {tensor.ndim for tensor in tensors}
    if 0 in ranks:
        raise RuntimeError("cat cannot join 0-d tensors; use stack()")
    if ranks == {1} and not any(tensor.numel() for tensor in tensors):
        dim = 0
    dim = wrap_dim(dim, max(ranks))
    if len(ranks) > 1:
        empty = list(max(tensors, key=Tensor.dim).shape)
        empty[dim] = 0
        tensors = [tensor.view(empty) if tensor.shape == (0,) else tensor for tensor in tensors]
    return _cat(tensors, dim)


@composite("torch")
def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Joins tensors of one shape along a new dimension."""
    shapes = {tuple(tensor.shape) for tensor in tensors}
    if len(shapes) != 1:
        raise RuntimeError(
            f"stack needs one or more tensors of one shape, but got the shapes {sorted(shapes)}"
        )
    dim = _C.wrap_dim(dim, tensors[0].ndim + 1)
    return _cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


def _join_raised(name: str, tensors: Sequence[Tensor], rank: int, dim: int) -> Tensor:
    if not tensors:
        raise RuntimeError(f"{name} needs at least one tensor")
    return cat([raised(tensor, rank) for tensor in tensors], dim)


@composite("torch")
def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins vectors end to end, and other tensors along dimension 1."""
    return _join_raised("hstack", tensors, 1, int(bool(tensors) and tensors[0].ndim > 1))


@composite("torch torch:row_stack")
def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 0, with a vector as one row."""
    return _join_raised("vstack", tensors, 2, 0)


@composite("torch")
def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 2, after `atleast_3d`."""
    return _join_raised("dstack", tensors, 3, 2)


@composite("torch")
def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Joins along dimension 1, with a vector as one column."""
    columns = [tensor.reshape(tensor.numel(), 1) if tensor.ndim < 2 else tensor for tensor in tensors]
    return _join_raised("column_stack", columns, 2, 1)


@composite("torch")
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from every vector. One vector comes back as it is."""
    grids = meshgrid(tensors)
    if any(tensor.ndim != 1 for tensor in tensors):
        raise RuntimeError("cartesian_prod takes vectors, not 0-d tensors")
    return tensors[0] if len(tensors) == 1 else stack([grid.reshape(-1) for grid in grids], 1)


@composite("torch")
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in their order."""
    if input.ndim != 1 or r < 0:
        raise RuntimeError(f"combinations needs a vector and r >= 0, but got {tuple(input.shape)} and {r}")
    choose = combinations_with_replacement if with_replacement else distinct_choices
    chosen = _C.from_numbers([at for row in choose(range(len(input)), r) for at in row], _dtypes.int64)
    return input[chosen.view(-1, r) if r else chosen]
