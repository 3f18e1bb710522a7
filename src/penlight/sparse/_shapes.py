"""Ops that move, choose or join the entries of sparse tensors."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import penlight
from penlight._core.absent_types import sparse_coo
from penlight._core.tensor import Tensor
from penlight.sparse._entries import listed, matches
from penlight.sparse._tensors import (
    SparseTensor,
    handles,
    in_layout,
    recorded,
    refuse,
    tensor_of,
    terms_of,
    wrapped,
)


def dim_of(input: Tensor, dim: int, extra: int = 0) -> int:
    count = max(input.ndim + extra, 1)
    if not -count <= dim < count:
        raise IndexError(f"dimension {dim} is out of range for a tensor of {input.ndim} dimensions")
    return dim % count


@handles("permute")
def _permute(input: Tensor, *order: Any, dims: Any = None) -> Tensor:
    dims = dims or (order if len(order) != 1 or isinstance(order[0], int) else order[0])
    if not isinstance(input, SparseTensor):
        return input.permute(dims)
    dims, own, count = [dim_of(input, each) for each in dims], input._entries, input.sparse_dim()
    if sorted(dims) != list(range(input.ndim)) or sorted(dims[:count]) != list(range(count)):
        raise RuntimeError(f"{dims} must name each dimension once, and the {count} sparse ones first")
    own = own.holding(own.values.permute(0, *(each - count + 1 for each in dims[count:])))
    if own.layout is sparse_coo:
        in_order = own.is_coalesced and dims[:count] == list(range(count))
        own = listed(
            own.places[0][dims[:count]], own.values.clone(), [input.shape[each] for each in dims], in_order
        )
    elif dims[0] == 1:
        own = own.transposed()
    back = [dims.index(each) for each in range(input.ndim)]
    return recorded("Permute", wrapped(own), (input,), lambda grad: (_permute(grad, back),))


@handles("transpose swapaxes swapdims")
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    dims = list(range(input.ndim))
    dim0, dim1 = dim_of(input, dim0), dim_of(input, dim1)
    if dims:
        dims[dim0], dims[dim1] = dim1, dim0
    return _permute(input, dims)


@handles("t")
def _t(input: Tensor) -> Tensor:
    if input.ndim > 2:
        raise RuntimeError(f"t() takes at most 2 dimensions, not {input.ndim}; use transpose()")
    return transpose(input, 0, -1)


handles("T")(lambda input: _permute(input, range(input.ndim)[::-1]))
handles("mT")(lambda input: transpose(input, -2, -1))
handles("mH adjoint")(lambda input: transpose(input, -2, -1).conj())


def _require_coo(name: str, *tensors: Tensor) -> None:
    if not all(each.is_sparse for each in tensors):
        refuse(f"{name}, but for tensors that are all in COO,")


@handles("unsqueeze")
def unsqueeze(input: Tensor, dim: int, *, sparse: bool = True) -> Tensor:
    _require_coo("unsqueeze", input)
    dim, own = dim_of(input, dim, 1), terms_of(input)
    if dim > own.sparse_dim - (not sparse):
        return tensor_of(own.holding(own.values.unsqueeze(dim - own.sparse_dim + 1).clone()), "Unsqueeze")
    old = own.places[0]
    new = penlight.cat((old[:dim], old.new_zeros(1, old.shape[1]), old[dim:]))
    shape = (*own.shape[:dim], 1, *own.shape[dim:])
    return tensor_of(listed(new, own.values.clone(), shape, own.is_coalesced), "Unsqueeze")


@handles("index_select")
def _index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    _require_coo("index_select", input)
    dim, own = dim_of(input, dim), terms_of(input)
    if index.ndim != 1 or index.dtype not in (penlight.int32, penlight.int64):
        raise IndexError(
            f"index_select needs a vector of int64, not shape {tuple(index.shape)} of {index.dtype}"
        )
    size = own.shape[dim]
    if ((index < -size) | (index >= size)).any():
        raise IndexError(f"index_select: an index is out of range for a dimension of size {size}")
    index = index.long().where(index >= 0, index + size)
    if dim >= own.sparse_dim:
        return tensor_of(own.holding(own.values.index_select(dim - own.sparse_dim + 1, index)), "IndexSelect")
    positions, chosen = matches(index, own.places[0][dim])
    coordinates = own.places[0][:, chosen]
    coordinates[dim] = positions
    shape = (*own.shape[:dim], len(index), *own.shape[dim + 1 :])
    return tensor_of(listed(coordinates, own.values[chosen], shape), "IndexSelect")


@handles("narrow_copy")
def _narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    if start < 0 or length < 0 or start + length > input.shape[dim]:
        raise RuntimeError(
            f"narrow_copy: {length} from {start} on do not fit in a size of {input.shape[dim]}"
        )
    return _index_select(input, dim, penlight.arange(start, start + length, device=input.device))


@handles("select")
def _select(input: Tensor, dim: int, index: int) -> Tensor:
    dim, own = dim_of(input, dim), terms_of(input).coo()
    if not own.shape or not -own.shape[dim] <= index < own.shape[dim]:
        raise IndexError(f"index {index} is out of range for dimension {dim} of shape {own.shape}")
    if dim >= own.sparse_dim:
        return tensor_of(own.holding(own.values.select(dim - own.sparse_dim + 1, index)), "Select")
    index, count, whole, layout = index % own.shape[dim], own.sparse_dim, own.shape, input.layout
    chosen = own.places[0][dim] == index
    coordinates = penlight.cat((own.places[0][:dim], own.places[0][dim + 1 :]))[:, chosen]
    part = listed(
        coordinates, own.values.detach()[chosen], (*whole[:dim], *whole[dim + 1 :]), own.is_coalesced
    )

    def derivative(grad: Tensor) -> tuple[Tensor]:
        if count == 1:
            found = listed(coordinates.new_zeros(0, 1), grad.to_dense().unsqueeze(0), grad.shape)
        else:
            found = terms_of(grad.to_sparse(count - 1))
        old = found.places[0]
        new = penlight.cat((old[:dim], old.new_full((1, old.shape[1]), index), old[dim:]))
        return (in_layout(tensor_of(listed(new, found.values, whole)), layout),)

    return recorded("Select", part.dense() if count == 1 else wrapped(part), (input,), derivative)


@handles("getitem")
def _getitem(input: Tensor, index: Any) -> Tensor:
    dim, subscripts = 0, index if isinstance(index, tuple) else (index,)
    for at, each in enumerate(subscripts, 1):
        if each is Ellipsis:
            dim = max(dim, input.ndim - len(subscripts[at:]))
        elif isinstance(each, slice) and each == slice(None):
            dim += 1
        elif isinstance(each, bool) or getattr(each, "shape", ()) != () or not hasattr(each, "__index__"):
            refuse("an index that is neither an integer nor `:`")
        else:
            input = input.select(dim, operator.index(each))
    return input


@handles("unbind")
def _unbind(input: Tensor, dim: int = 0) -> tuple[Tensor, ...]:
    return tuple(_select(input, dim, at) for at in range(input.shape[dim]))


@handles("cat concat concatenate")
def _cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    _require_coo("cat", *tensors)
    dim, parts = dim_of(tensors[0], dim), [terms_of(each) for each in tensors]
    if (
        len({(each.shape[:dim], each.shape[dim + 1 :], len(each.shape), each.sparse_dim) for each in parts})
        > 1
    ):
        raise RuntimeError(
            f"cat: the tensors must agree in their sparse dimensions, and in all sizes but {dim}"
        )
    shape, start = list(parts[0].shape), 0
    shape[dim] = sum(each.shape[dim] for each in parts)
    coordinates, values = [], []
    for part in parts:
        coordinates.append(part.places[0].clone())
        if dim < part.sparse_dim:
            coordinates[-1][dim] += start
            values.append(part.values)
        else:
            values.append(part.values.new_zeros((len(part.values), *shape[part.sparse_dim :])))
            values[-1].narrow(dim - part.sparse_dim + 1, start, part.shape[dim]).copy_(part.values)
        start += part.shape[dim]
    return tensor_of(listed(penlight.cat(coordinates, 1), penlight.cat(values), shape), "Cat")


@handles("stack")
def _stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    return _cat([unsqueeze(each, dim) for each in tensors], dim)


handles("hstack")(lambda tensors: _cat(tensors, int(tensors[0].ndim > 1)))
handles("vstack")(lambda tensors: _cat([each if each.ndim > 1 else unsqueeze(each, 0) for each in tensors]))
handles("setitem")(lambda *_: refuse("assigning by index", TypeError))
