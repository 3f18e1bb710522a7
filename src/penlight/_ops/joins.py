"""Ops that put tensors side by side."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from penlight import _C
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
