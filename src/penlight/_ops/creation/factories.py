"""Factories: tensors of a given shape. Each comes down to `allocate` or `allocate_like`."""

from __future__ import annotations

from penlight import _C
from penlight._core import value_types
from penlight._core.defaults import resolve_device
from penlight._core.dtypes import dtype
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import (
    DeviceLike,
    Ints,
    Number,
    layout,
    memory_format,
    preserve_format,
    strided,
)
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.rules import check_fill, format_strides
from penlight._names import upcalls


def check_layout(layout: layout | None) -> None:
    """Raises for any layout but the dense one."""
    if layout is not None and layout is not strided:
        error = NotImplementedError if isinstance(layout, value_types.layout) else TypeError
        raise error(f"this function makes only the strided layout, not {layout!r}; see to_sparse()")


def pinned(tensor: Tensor) -> Tensor:
    """A new tensor of the CPU, moved to memory that the GPU can read directly."""
    if not tensor.is_cpu:
        raise RuntimeError(f"only the CPU's memory can be pinned, but the tensor is on {tensor.device}")
    resolve_device("cuda")
    storage = tensor.untyped_storage()
    _C.move_storage(storage, upcalls.pinned_bytes(storage.nbytes()), None)
    return tensor


def allocate(
    size: Ints,
    dtype: dtype | None,
    layout: layout | None,
    device: DeviceLike | None,
    pin_memory: bool | None,
    strides: Ints | None = None,
) -> Tensor:
    """An uninitialised tensor, from the keywords that all factories take."""
    if layout is not None:
        check_layout(layout)
    result = _C.empty(size, strides, dtype or _C.get_default_dtype(), resolve_device(device))
    return pinned(result) if pin_memory else result


def allocate_like(
    input: Tensor,
    dtype: dtype | None,
    layout: layout | None,
    device: DeviceLike | None,
    pin_memory: bool | None,
    format: memory_format | None,
) -> Tensor:
    """As `allocate`, with the input's shape, and by default its dtype, device and order of dimensions."""
    if format is not None and format is not preserve_format:
        strides = format_strides(input.shape, format)
    else:
        strides = input.stride() if input._is_dense() else _C.strides_like(input.shape, [input])
    device = input.device if device is None else device
    return allocate(input.shape, dtype or input.dtype, layout, device, pin_memory, strides)


def finish(tensor: Tensor, requires_grad: bool, value: Number | None = None) -> Tensor:
    """Fills a new tensor, without counting a write, and marks it as a leaf that needs gradients."""
    if value is not None:
        _C.assign(tensor, None, value)
    if requires_grad:
        tensor.requires_grad = True
    return tensor


def _filled(tensor: Tensor, requires_grad: bool, value: Number) -> Tensor:
    check_fill(value, tensor.dtype, tensor.numel())
    return finish(tensor, requires_grad, value)


def _define_forms(name: str, value: int | None, what: str) -> tuple[_C.Op, _C.Op, _C.Op]:
    """Defines NAME, NAME_like and Tensor.new_NAME."""

    @named(name, f"{what}.", "torch", tags="whole")
    def plain(
        size: Ints,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
        memory_format: memory_format | None = None,
    ) -> Tensor:
        if layout is not None and layout is not strided and not value:
            return upcalls.sparse_zeros(
                size, layout, requires_grad, dtype=dtype, device=device, pin_memory=pin_memory
            )
        strides = None if memory_format is None else format_strides(size, memory_format)
        return finish(allocate(size, dtype, layout, device, pin_memory, strides), requires_grad, value)

    @named(f"{name}_like", f"{what} with the input's shape and order of dimensions.", "torch", tags="whole")
    def like(
        input: Tensor,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
        memory_format: memory_format | None = None,
    ) -> Tensor:
        result = allocate_like(input, dtype, layout, device, pin_memory, memory_format)
        return finish(result, requires_grad, value)

    @named(f"new_{name}", f"{what} with the input's dtype and device.", "Tensor", tags="whole")
    def new(
        input: Tensor,
        size: Ints,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
    ) -> Tensor:
        device = input.device if device is None else device
        return finish(allocate(size, dtype or input.dtype, layout, device, pin_memory), requires_grad, value)

    return plain, like, new


empty, empty_like, new_empty = _define_forms("empty", None, "An uninitialised tensor")
zeros, zeros_like, new_zeros = _define_forms("zeros", 0, "A tensor of zeros")
ones, ones_like, new_ones = _define_forms("ones", 1, "A tensor of ones")


def _number(value: Operand) -> Number:
    if not isinstance(value, Tensor):
        return value
    if value.ndim or will_differentiate(value):
        raise TypeError("the fill value must be a number, or a 0-d tensor that needs no gradient")
    return value.item()


@composite("torch", tags="whole")
def full(
    size: Ints,
    fill_value: Operand,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """A tensor full of one number, whose kind sets the dtype by default."""
    value = _number(fill_value)
    result = allocate(size, dtype or _C.result_type([value]), layout, device, pin_memory)
    return _filled(result, requires_grad, value)


@composite("torch", tags="whole")
def full_like(
    input: Tensor,
    fill_value: Operand,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
    memory_format: memory_format | None = None,
) -> Tensor:
    """A tensor full of one number, with the input's shape, dtype and order of dimensions."""
    result = allocate_like(input, dtype, layout, device, pin_memory, memory_format)
    return _filled(result, requires_grad, _number(fill_value))


@composite("Tensor", tags="whole")
def new_full(
    input: Tensor,
    size: Ints,
    fill_value: Operand,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """A tensor full of one number, with the input's dtype and device."""
    result = new_empty(input, size, dtype=dtype, layout=layout, device=device, pin_memory=pin_memory)
    return _filled(result, requires_grad, _number(fill_value))


@composite("torch", tags="whole")
def scalar_tensor(
    s: Number,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """A 0-d tensor. It is of the default dtype even if `s` is an integer."""
    return _filled(allocate((), dtype, layout, device, pin_memory), requires_grad, s)


@composite("torch", tags="whole")
def empty_strided(
    size: Ints,
    stride: Ints,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """An uninitialised tensor with the given strides."""
    return finish(allocate(size, dtype, layout, device, pin_memory, stride), requires_grad)


@composite("Tensor", tags="whole")
def new_empty_strided(
    input: Tensor,
    size: Ints,
    stride: Ints,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """An uninitialised tensor with the given strides, and the input's dtype and device."""
    device = input.device if device is None else device
    return finish(allocate(size, dtype or input.dtype, layout, device, pin_memory, stride), requires_grad)


@composite("torch", tags="whole")
def empty_permuted(
    size: Ints,
    physical_layout: Ints,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """An uninitialised tensor whose dimensions lie in memory in the given order, outermost first."""
    if sorted(physical_layout) != list(range(len(size))):
        raise RuntimeError(f"{physical_layout} must name each dimension of the shape {size} once")
    strides, step = [0] * len(size), 1
    for dim in reversed(physical_layout):
        strides[dim] = step
        step *= max(size[dim], 1)
    return finish(allocate(size, dtype, layout, device, pin_memory, strides), requires_grad)
