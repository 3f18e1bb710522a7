"""Views of parts of a tensor."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core.dtypes import kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, view
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import wrap_dim
from penlight._ops.shape.copies import _full
from penlight._ops.shape.joins import cat, stack
from penlight._ops.shape.views import alias


def spread(grad: Tensor, shape: Ints, part: Op, *args: Any) -> Tensor:
    """Zeros of `shape`, with `grad` in the view that `part(zeros, *args)` gives."""
    whole = _full(shape, 0, grad.dtype, grad.device)
    part(whole, *args).copy_(grad)
    return whole


@view()
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`, without that dimension."""
    return _C.select(input, dim, index)


@derivative(select, "input")
def _(grad: Tensor, input_shape: Ints, dim: int, index: int) -> Tensor:
    return spread(grad, input_shape, select, dim, index)


def sliced(
    input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """The view `start:end:step` of dimension `dim`."""
    return input[(*[slice(None)] * wrap_dim(dim, input.ndim), slice(start, end, step))]


@view()
def _narrow(input: Tensor, dim: int, start: int, end: int) -> Tensor:
    return _C.slice(input, dim, start, end, 1)


@derivative(_narrow, "input")
def _(grad: Tensor, input_shape: Ints, dim: int, start: int, end: int) -> Tensor:
    return spread(grad, input_shape, _narrow, dim, start, end)


@composite()
def narrow(input: Tensor, dim: int, start: Tensor | int, length: int) -> Tensor:
    """The `length` slices from `start` along `dim`."""
    if isinstance(start, Tensor):
        if start.ndim or kind_of(start.dtype) != "int":
            raise RuntimeError(f"narrow: start must be an integer or a 0-d tensor of one, not {start}")
        start = int(start)
    size = _size_along(input, dim, "narrow")
    if not -size <= start <= size:
        raise IndexError(f"narrow: start {start} is out of range for a dimension of size {size}")
    first = start + size if start < 0 else start
    if length < 0 or first + length > size:
        raise RuntimeError(f"narrow: {length} elements from {start} do not lie in a dimension of size {size}")
    return _narrow(input, dim, first, first + length)


def _size_along(input: Tensor, dim: int, name: str) -> int:
    if input.ndim == 0:
        raise RuntimeError(f"{name} needs a tensor with at least one dimension")
    return input.size(dim)


@view("torch Tensor torch:unsafe_split_with_sizes Tensor:unsafe_split_with_sizes")
def split_with_sizes(input: Tensor, split_sizes: Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts of the given lengths along `dim`."""
    return _C.split(input, split_sizes, dim)


@derivative(split_with_sizes, "input")
def _(grad: tuple[Tensor, ...], dim: int) -> Tensor:
    return cat(grad, dim)


@composite("torch")
def split(tensor: Tensor, split_size_or_sections: int | Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts along `dim`: of the given lengths, or all of one length but for the last."""
    if not isinstance(split_size_or_sections, int):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    size, step = _size_along(tensor, dim, "split"), split_size_or_sections
    if step < 0 or (step == 0 and size):
        raise RuntimeError(f"split: parts of length {step} cannot cover a dimension of size {size}")
    count, rest = divmod(size, step or 1)
    return split_with_sizes(tensor, (step,) * count + ((rest,) if rest or not count else ()), dim)


@composite("Tensor:split Tensor:unsafe_split torch:unsafe_split")
def _split_method(input: Tensor, split_size: int | Ints, dim: int = 0) -> tuple[Tensor, ...]:
    """Consecutive parts along `dim`: of the given lengths, or all of one length but for the last."""
    return split(input, split_size, dim)


@composite("torch Tensor torch:unsafe_chunk Tensor:unsafe_chunk")
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` parts along `dim`, all of one length but for the last."""
    size = _size_along(input, dim, "chunk")
    if chunks < 1:
        raise RuntimeError(f"chunk needs at least one chunk, but got {chunks}")
    return split(input, -(-size // chunks) if size else [0] * chunks, dim)


@view()
def unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    """Every slice along `dim`, without that dimension."""
    return tuple([_C.select(input, dim, index) for index in range(input.size(dim))])


@derivative(unbind, "input")
def _(grad: tuple[Tensor, ...], dim: int) -> Tensor:
    return stack(grad, dim)


@view()
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, as a last dimension. A positive `offset` is above the main one."""
    rows, columns = wrap_dim(dim1, input.ndim), wrap_dim(dim2, input.ndim)
    if rows == columns:
        raise RuntimeError(f"diagonal needs two different dimensions, but got {dim1} and {dim2}")
    shape, strides = input.shape, input.stride()
    down, across = max(-offset, 0), max(offset, 0)
    length = max(min(shape[rows] - down, shape[columns] - across), 0)
    start = input.storage_offset() + (down * strides[rows] + across * strides[columns] if length else 0)
    others = [dim for dim in range(input.ndim) if dim not in (rows, columns)]
    new_strides = [*(strides[dim] for dim in others), strides[rows] + strides[columns]]
    return alias(input, [*(shape[dim] for dim in others), length], new_strides, start)


@derivative(diagonal, "input")
def _(grad: Tensor, input_shape: Ints, offset: int, dim1: int, dim2: int) -> Tensor:
    return spread(grad, input_shape, diagonal, offset, dim1, dim2)


@view("Tensor")
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Windows of `size`, `step` apart, along `dimension`; each window is a new last dimension."""
    dim = wrap_dim(dimension, input.ndim)
    shape, strides = list(input.shape), list(input.stride())
    length, stride = (shape[dim], strides[dim]) if shape else (1, 1)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(
            f"unfold: windows of {size}, {step} apart, do not fit a dimension of size {length}"
        )
    if shape:
        shape[dim], strides[dim] = (length - size) // step + 1, stride * step
    return alias(input, [*shape, size], [*strides, stride], input.storage_offset())


@derivative(unfold, "input")
def _(grad: Tensor, input_shape: Ints, dimension: int, size: int, step: int) -> Tensor:
    whole = _full(input_shape, 0, grad.dtype, grad.device)
    for start in range(0, size, step):  # pieces of `step` elements from each window do not overlap
        piece = (-1, start, min(step, size - start))
        narrow(unfold(whole, dimension, size, step), *piece).add_(narrow(grad, *piece))
    return whole
