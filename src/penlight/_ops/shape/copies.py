"""Copies, casts and fills."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.defaults import resolve_device
from penlight._core.dtypes import dtype
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import (
    CPU,
    DeviceLike,
    Ints,
    Number,
    contiguous_format,
    device,
    memory_format,
    preserve_format,
)
from penlight._dispatch.definitions import composite, derivative, native_primitive
from penlight._dispatch.rules import check_fill, format_strides


@native_primitive(tangent="input")
def _copy(core: Any, input: Tensor, dtype: dtype, strides: Ints | None, device: device) -> Tensor:
    return core.copy_as(input, dtype, strides, device)


@derivative(_copy, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@native_primitive(inplace=True, update=_C.assign, tangent="input + src")
def _assign(core: Any, input: Tensor, src: Operand) -> Tensor:
    result = core.empty(input.shape, None, input.dtype, input.device)
    core.assign(result, None, src)
    return result


@derivative(_assign, "input")
def _(grad: Tensor) -> Tensor:
    return zero_gradient(grad)


@derivative(_assign, "src")
def _(grad: Tensor) -> Tensor:
    return grad


@composite(tags="whole")
def _full(size: Ints, fill_value: Number, dtype: dtype, device: device) -> Tensor:
    """A constant for a definition. Unlike `full`, it converts a value that is out of range."""
    return _C.full(size, fill_value, dtype, device)


def zero_gradient(grad: Tensor) -> Tensor:
    """A gradient of zeros like `grad`, which takes no memory."""
    return _full((), 0, grad.dtype, grad.device).expand(grad.shape)


def _strides(input: Tensor, format: memory_format | None) -> Ints | None:
    return None if format is None or format is preserve_format else format_strides(input.shape, format)


@composite()
def clone(input: Tensor, *, memory_format: memory_format | None = None) -> Tensor:
    """A copy that gradients flow through. By default it keeps the order of dimensions in memory."""
    return _copy(input, input.dtype, _strides(input, memory_format), input.device)


@composite("Tensor")
def contiguous(input: Tensor, memory_format: memory_format = contiguous_format) -> Tensor:
    """The tensor itself if it is dense in `memory_format`, and otherwise a copy that is."""
    if input.is_contiguous(memory_format=memory_format):
        return input
    return _copy(input, input.dtype, format_strides(input.shape, memory_format), input.device)


@composite(tags="whole")
def detach(input: Tensor) -> Tensor:
    """The same memory with no history."""
    return _C.detach(input)


@composite("Tensor", tags="writes")
def copy_(input: Tensor, src: Operand, non_blocking: bool = False) -> Tensor:
    """Writes `src`, broadcast and converted, over the tensor. The two may overlap."""
    return _assign.in_place(input, src)


@composite("torch Tensor", tags="writes")
def fill_(input: Tensor, value: Operand) -> Tensor:
    """Sets every element to `value`, a number or a 0-d tensor."""
    if not isinstance(value, Tensor):
        check_fill(value, input.dtype, input.numel())
    elif value.ndim:
        raise RuntimeError(
            f"fill_ takes a number or a 0-d tensor, not one of shape {tuple(value.shape)}; use copy_()"
        )
    target = input
    if (
        0 in input.stride()
    ):  # every index gets the same value, so it is enough to write a repeated element once
        target = input[tuple(slice(None if step else 1) for step in input.stride())]
    _assign.in_place(target, value)
    return input


@composite("torch Tensor", tags="writes")
def zero_(input: Tensor) -> Tensor:
    """Sets every element to zero."""
    return fill_(input, 0)


@composite("torch")
def fill(input: Tensor, value: Operand) -> Tensor:
    """A tensor like `input` that is full of `value`."""
    return fill_(clone(input), value)


def _convert(input: Tensor, type: dtype, device: device, copy: bool, format: memory_format | None) -> Tensor:
    strides = _strides(input, format)
    in_format = strides is None or format is contiguous_format or input.is_contiguous(memory_format=format)  # type: ignore[arg-type]
    if format is contiguous_format and input.ndim in (4, 5):
        in_format = input.is_contiguous()
    if type is input.dtype and device is input.device and in_format and not copy:
        return input
    return _copy(input, type, strides, device)


def parse_destination(
    *args: Any,
    device: DeviceLike | None = None,
    dtype: dtype | None = None,
    non_blocking: bool = False,
    **options: Any,
) -> tuple[DeviceLike | None, dtype | None, bool, memory_format | None]:
    """The device, dtype, `copy` and `memory_format` in the arguments of `to()`."""
    rest = [dtypes.from_python_type(value) for value in args]
    other = options.pop("other", None)
    if rest and isinstance(rest[0], Tensor):
        other = rest.pop(0)
    if other is not None:
        device, dtype = other.device, other.dtype
    elif rest and not isinstance(rest[0], dtypes.dtype | bool):
        device = rest.pop(0)
    if rest and not isinstance(rest[0], bool):
        dtype = rest.pop(0)
    copy, format = options.pop("copy", rest[1:] == [True]), options.pop("memory_format", None)
    if options or len(rest) > 2 or not all(isinstance(flag, bool) for flag in rest):
        raise TypeError(f"to() takes a device, a dtype or a tensor, but also got {[*rest, *options]}")
    if not isinstance(dtype, dtypes.dtype | None):
        raise TypeError(f"to(): expected a dtype, but got {dtype!r}")
    return device, dtype, copy, format


@composite("Tensor")
def to(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """The tensor with another device, dtype or memory format; itself if nothing changes."""
    if len(args) == 1 and not kwargs:  # the commonest calls
        target = args[0]
        if type(target) is dtype:
            return input if target is input.dtype else _copy(input, target, None, input.device)
        if type(target) in (str, type(CPU)) and str(target) == "cpu" and input.is_cpu:
            return input
    device, kind, copy, format = parse_destination(*args, **kwargs)
    return _convert(
        input, kind or input.dtype, input.device if device is None else resolve_device(device), copy, format
    )


@composite("Tensor")
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """The tensor with the dtype and device of `other`."""
    return to(input, other)


@composite("Tensor")
def cpu(input: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
    """The tensor on the CPU."""
    return _convert(input, input.dtype, CPU, False, memory_format)


def _define_cast(name: str, type: dtype) -> None:
    def cast(input: Tensor, memory_format: memory_format = preserve_format) -> Tensor:
        return _convert(input, type, input.device, False, memory_format)

    cast.__name__, cast.__doc__ = name, f"The tensor as {type}; itself if it is already."
    composite("Tensor")(cast)


for _name in ("bool", "short", "int", "long", "half", "bfloat16", "float", "double", "cfloat", "cdouble"):
    _define_cast(_name, getattr(dtypes, _name))
_define_cast("byte", dtypes.uint8)
_define_cast("char", dtypes.int8)
