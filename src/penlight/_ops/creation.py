"""Factories: tensors of a given shape."""

from __future__ import annotations

from penlight import _C
from penlight._defaults import is_meta
from penlight._dtypes import dtype
from penlight._ops.registry import composite
from penlight._ops.rules import format_strides
from penlight._tensor import Tensor
from penlight._types import DeviceLike, Ints, Number, memory_format


@composite("torch")
def empty(
    size: Ints,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """An uninitialised tensor."""
    strides = memory_format and format_strides(size, memory_format)
    return _C.empty(size, strides, dtype or _C.get_default_dtype(), is_meta(device)).requires_grad_(
        requires_grad
    )


@composite("torch")
def full(
    size: Ints,
    fill_value: Number,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor full of one number."""
    return _C.full(size, fill_value, dtype or _C.result_type([fill_value]), is_meta(device)).requires_grad_(
        requires_grad
    )


@composite("torch")
def zeros(
    size: Ints, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of zeros."""
    return full(size, 0.0, dtype=dtype, device=device, requires_grad=requires_grad)


@composite("torch")
def ones(
    size: Ints, *, dtype: dtype | None = None, device: DeviceLike | None = None, requires_grad: bool = False
) -> Tensor:
    """A tensor of ones."""
    return full(size, 1.0, dtype=dtype, device=device, requires_grad=requires_grad)


@composite("torch")
def empty_like(input: Tensor, *, dtype: dtype | None = None) -> Tensor:
    """An uninitialised tensor with the input's shape and order of dimensions."""
    return _C.empty(input.shape, _C.strides_like(input.shape, [input]), dtype or input.dtype, input.is_meta)


@composite("torch")
def zeros_like(input: Tensor, *, dtype: dtype | None = None) -> Tensor:
    """Zeros with the input's shape and order of dimensions."""
    return empty_like(input, dtype=dtype).fill_(0)


@composite("torch")
def ones_like(input: Tensor, *, dtype: dtype | None = None) -> Tensor:
    """Ones with the input's shape and order of dimensions."""
    return empty_like(input, dtype=dtype).fill_(1)


@composite("Tensor")
def new_zeros(input: Tensor, size: Ints, *, dtype: dtype | None = None) -> Tensor:
    """Zeros with the input's dtype and device."""
    return _C.full(size, 0, dtype or input.dtype, input.is_meta)
