"""Copies, casts and masks of sparse tensors."""

from __future__ import annotations

from functools import partial
from typing import Any

import penlight
from penlight import _C
from penlight._core.absent_types import sparse_coo
from penlight._core.tensor import Tensor
from penlight._core.value_types import preserve_format
from penlight.sparse._construction import sparse_coo_tensor
from penlight.sparse._entries import listed
from penlight.sparse._tensors import (
    HANDLERS,
    SparseTensor,
    handles,
    overwrite,
    refuse,
    restated,
    tensor_of,
    values_at,
    wrapped,
)


@handles("detach")
def _detach(input: SparseTensor) -> Tensor:
    alias = _C.alias_as(input, SparseTensor)
    alias._cell = input._cell
    return alias


@handles("clone")
def _clone(input: SparseTensor, *, memory_format: Any = None) -> Tensor:
    if memory_format not in (None, preserve_format):
        refuse("a memory format", RuntimeError)
    return restated("Clone", input, input._entries.holding(input._values().clone()))


@handles("to")
def _to(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    args = tuple(each._values() if isinstance(each, SparseTensor) else each for each in args)
    if not isinstance(input, SparseTensor):
        return input.to(*args, **kwargs)
    own = input._entries
    values = own.values.to(*args, **kwargs)
    if values is own.values:
        return input
    if not (values.is_floating_point() or values.is_complex() or values.is_meta or own.is_coalesced):
        own = own.coalesced()  # rounding the terms is not rounding their sum
        values = own.values.to(*args, **kwargs)
    places = tuple(each.to(values.device) for each in own.places)
    return restated("ToCopy", input, own._replace(places=places, values=values))


@handles("_to_copy")
def _to_copy(input: SparseTensor, *, dtype: Any = None, device: Any = None, **others: Any) -> Tensor:
    return _to(input, device or input.device, dtype or input.dtype, copy=True)


for _name in ("bfloat16", "bool", "cdouble", "cfloat", "double", "float", "half", "int", "long", "short"):
    HANDLERS[_name] = partial(_to, dtype=getattr(penlight, _name))
HANDLERS.update(byte=partial(_to, dtype=penlight.uint8), char=partial(_to, dtype=penlight.int8))
HANDLERS.update(cpu=partial(_to, device="cpu"), type_as=lambda input, other: _to(input, other))


@handles("type")
def _type(input: SparseTensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    if dtype is None:
        return ".sparse.".join(input._values().type().rsplit(".", 1))
    dense_type = dtype.replace(".sparse.", ".") if isinstance(dtype, str) else dtype
    return _to(input, input._values()[:0].type(dense_type))


@handles("zeros_like empty_like")
def _zeros_like(
    input: SparseTensor, *, layout: Any = None, requires_grad: bool = False, **options: Any
) -> Tensor:
    values = penlight.zeros_like(input._values()[:0], **options)
    if layout is penlight.strided:
        return values.new_zeros(input.shape, requires_grad=requires_grad)
    none = listed(values.new_zeros((input.sparse_dim(), 0), dtype=penlight.int64), values, input.shape)
    return wrapped(none.in_layout(layout or input.layout)).requires_grad_(requires_grad)


def _like_values(name: str, input: SparseTensor, *args: Any, **kwargs: Any) -> Any:
    return getattr(input._values(), name)(*args, **kwargs)


HANDLERS.update(
    {
        name: partial(_like_values, name)
        for name in ("is_complex", "is_floating_point", "is_pinned", "new_tensor")
    }
)
HANDLERS["numel"] = lambda input: input.numel()
HANDLERS["is_same_size"] = lambda input, other: input.shape == other.shape


@handles("new_zeros new_empty")
def _new_zeros(
    input: SparseTensor, *sizes: Any, size: Any = None, layout: Any = None, **options: Any
) -> Tensor:
    size = size or (sizes if len(sizes) != 1 or isinstance(sizes[0], int) else sizes[0])
    options.update(dtype=options.get("dtype") or input.dtype, device=options.get("device") or input.device)
    return penlight.zeros(size, layout=layout or input.layout, **options)


@handles("as_tensor")
def _as_tensor(data: SparseTensor, dtype: Any = None, device: Any = None) -> Tensor:
    return _to(data, device or data.device, dtype or data.dtype)


@handles("zero_")
def _zero(input: SparseTensor) -> Tensor:
    return overwrite(input, _zeros_like(input))


@handles("new")
def _new(input: SparseTensor, *args: Any) -> Tensor:
    if input.layout is not sparse_coo or len(args) < 2 or not isinstance(args[0], Tensor):
        refuse("new, but for indices and values in COO,")
    return sparse_coo_tensor(*args, dtype=input.dtype, device=input.device)


@handles("copy_")
def _copy(input: Tensor, src: Tensor, non_blocking: bool = False) -> Tensor:
    if input.layout is not src.layout:
        refuse(f"copy_ from {src.layout} to {input.layout}")
    return overwrite(input, _to(src, input.device, input.dtype, copy=True))


def sparse_mask(input: Tensor, mask: Tensor) -> Tensor:
    if not isinstance(mask, SparseTensor) or mask.shape != input.shape:
        raise RuntimeError(
            f"sparse_mask needs a sparse mask of shape {tuple(input.shape)}, not one of {tuple(mask.shape)} "
            f"in {mask.layout}"
        )
    places = mask._entries.coalesced() if isinstance(input, SparseTensor) else mask._entries
    return tensor_of(places.holding(values_at(input, places.coordinates())), "SparseMask")
