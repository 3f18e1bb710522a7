"""Triangles and diagonals of matrices, and copies with one part replaced."""

from __future__ import annotations

from functools import reduce

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, Ints, Number, contiguous_format
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import wrap_dims
from penlight._ops.creation.ranges import arange
from penlight._ops.shape.copies import _full
from penlight._ops.shape.slices import sliced


def _diagonal_numbers(name: str, input: Tensor) -> Tensor:
    """The diagonal that each element of a matrix lies on."""
    if input.ndim < 2:
        raise RuntimeError(f"{name} needs a matrix or a batch of them, not the shape {tuple(input.shape)}")
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    return columns - rows.unsqueeze(1)


@composite(inplace=True)
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros above a diagonal. A positive `diagonal` is above the main one."""
    return input.masked_fill(_diagonal_numbers("tril", input) > diagonal, 0).contiguous()


@composite(inplace=True)
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """A copy with zeros below a diagonal. A positive `diagonal` is above the main one."""
    return input.masked_fill(_diagonal_numbers("triu", input) < diagonal, 0).contiguous()


@composite()
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices, in the dimensions `dim1` and `dim2`, with the input's last dimension as a diagonal."""
    side, shape = input.size(-1) + abs(offset), list(input.shape[:-1])
    for dim in sorted(wrap_dims((dim1, dim2), input.ndim + 1)):
        shape.insert(dim, side)
    result = _full(shape, 0, input.dtype, input.device)
    result.diagonal(offset, dim1, dim2).copy_(input)
    return result


@composite()
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The matrix that has a vector as a diagonal, or a copy of a matrix's diagonal."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag needs a vector or a matrix, but the shape is {tuple(input.shape)}")
    return diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone()


@composite()
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has the flattened input as a diagonal."""
    return diag_embed(input.reshape(-1), offset)


@composite("Tensor", tags="writes")
def fill_diagonal_(input: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Sets the main diagonal. With `wrap`, that of a tall matrix starts again after a row's gap."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(f"fill_diagonal_ needs a matrix, or sides of one length, not {tuple(input.shape)}")
    for part in input.split(input.shape[1] + 1) if wrap else (input,):
        while part.ndim > 1:
            part = part.diagonal()
        part.fill_(fill_value)
    return input


@composite("torch")
def block_diag(*tensors: Tensor) -> Tensor:
    """The matrix with the given ones along its diagonal. A vector counts as one row."""
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError("block_diag() takes tensors, each as an argument of its own")
    if any(tensor.ndim > 2 for tensor in tensors):
        raise RuntimeError(
            f"block_diag takes at most 2 dimensions, not {[tensor.ndim for tensor in tensors]}"
        )
    if not tensors:
        return _full((1, 0), 0, _C.get_default_dtype(), CPU)
    blocks = [tensor if tensor.ndim == 2 else tensor.reshape(1, tensor.numel()) for tensor in tensors]
    shape = [sum(block.shape[dim] for block in blocks) for dim in (0, 1)]
    result = _full(shape, 0, reduce(_C.promote_types, {block.dtype for block in blocks}), blocks[0].device)
    row = column = 0
    for block in blocks:
        height, width = block.shape
        result[row : row + height, column : column + width].copy_(block)
        row, column = row + height, column + width
    return result


def _replace(name: str, part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: the source must have shape {tuple(part.shape)}, not {tuple(src.shape)}")
    part.copy_(src)


@composite()
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` where `diagonal` would look."""
    result = input.clone()
    _replace("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


@composite()
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` where `select` would look."""
    result = input.clone()
    _replace("select_scatter", result.select(dim, index), src)
    return result


@composite()
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Tensor:
    """A copy with `src` in the slice `start:end:step` of `dim`."""
    result = input.clone()
    _replace("slice_scatter", sliced(result, dim, start, end, step), src)
    return result


@composite()
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None
) -> Tensor:
    """A contiguous copy with `src` where `as_strided` would look in that copy."""
    result = input.clone(memory_format=contiguous_format)
    _replace("as_strided_scatter", result.as_strided(size, stride, storage_offset), src)
    return result
