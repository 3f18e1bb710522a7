"""Tensors from Python data: numbers, nested sequences, arrays and buffers."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import defaults, dtypes
from penlight._core.defaults import resolve_device
from penlight._core.dtypes import dtype
from penlight._core.interop import from_numpy
from penlight._core.storage import UntypedStorage, is_storage
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU, META, DeviceLike, Size, layout
from penlight._dispatch.definitions import composite
from penlight._ops.creation.factories import check_layout, empty, finish, pinned

_MOST_DIMS = 64
_NUMBERS: tuple[type, ...] = (bool, int, float, complex)


def _is_array(data: Any) -> bool:
    """Whether it is a NumPy array or scalar, found without importing NumPy."""
    return any(
        kind.__module__ == "numpy" and kind.__name__ in ("ndarray", "generic") for kind in type(data).__mro__
    )


def _read_array(data: Any) -> Tensor:
    import numpy

    array = numpy.asarray(data)
    return from_numpy(array if array.flags.aligned and min(array.strides, default=0) >= 0 else array.copy())


class _TextError(TypeError, ValueError):
    """PyTorch raises one or the other, by where the text stands."""


def _plain(data: Any, types: set[dtype], depth: int = 0) -> Any:
    """`data` as nested lists of Python numbers. `types` gains the dtype of each part."""
    if isinstance(data, Tensor) or _is_array(data):
        part = data if isinstance(data, Tensor) else _read_array(data)
        types.add(part.dtype)
        return part.item() if part is data and part.numel() == 1 else part.tolist()
    if isinstance(data, str | bytes):
        raise _TextError(f"a tensor holds numbers, not text such as {data!r}")
    if hasattr(data, "__len__") and hasattr(data, "__getitem__") and not isinstance(data, dict):
        if depth == _MOST_DIMS:
            raise ValueError(f"the sequences nest deeper than {_MOST_DIMS} levels")
        return [_plain(item, types, depth + 1) for item in data]
    number = next((kind(data) for kind in _NUMBERS if isinstance(data, kind)), None)
    if number is None and not hasattr(data, "__float__"):
        raise RuntimeError(
            f"a tensor cannot be made from {type(data).__name__}; it needs numbers or sequences"
        )
    types.add(_C.result_type([0.0 if number is None else type(number)()]))
    # Such as a Fraction, or an integer of more than 64 bits, which only a floating-point type can hold.
    is_odd = number is None or (isinstance(number, int) and not -(2**63) <= number < 2**64)
    return float(data) if is_odd else number


def _rows(data: Any) -> list[Tensor] | None:
    """The items of a list of arrays of one shape, which can be copied whole."""
    if not (isinstance(data, list | tuple) and data and all(_is_array(item) and item.ndim for item in data)):
        return None
    return list(map(_read_array, data)) if len({item.shape for item in data}) == 1 else None


def _common_type(types: set[dtype]) -> dtype | None:
    return _C.result_type([_C.empty((), None, kind, META) for kind in types]) if types else None


def _copy_of(data: Any, dtype: dtype | None) -> Tensor:
    try:
        result = _C.from_numbers(data, dtype)
    except OverflowError:
        result = NotImplemented
    if result is not NotImplemented:
        return result
    if _is_array(data):
        data = _read_array(data)
    elif is_storage(data):
        data = data._as_tensor()
    if isinstance(data, Tensor):
        return _C.copy_as(data.data if _C.parts_of(data) else data, dtype or data.dtype, None, data.device)
    if rows := _rows(data):
        dtype = dtype or _common_type({row.dtype for row in rows})
        result = _C.empty((len(rows), *rows[0].shape), None, dtype, CPU)
        for index, row in enumerate(rows):
            _C.assign(result[index], None, row)
        return result
    types: set[dtypes.dtype] = set()
    numbers = _plain(data, types)
    return _C.from_numbers(numbers, dtype or _common_type(types))


@composite("torch", tags="whole")
def tensor(
    data: Any,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """A copy of `data`, with no history."""
    place = resolve_device(device)
    if device is None and place is CPU and isinstance(data, Tensor):
        place = data.device
    result = _copy_of(data, dtype)
    if result.device is not place:
        result = _C.copy_as(result, result.dtype, None, place)
    return finish(pinned(result) if pin_memory else result, requires_grad)


@composite("Tensor")
def new_tensor(
    input: Tensor,
    data: Any,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """A copy of `data` with the input's dtype and device."""
    check_layout(layout)
    device = input.device if device is None else device
    return tensor(
        data, dtype=dtype or input.dtype, device=device, requires_grad=requires_grad, pin_memory=pin_memory
    )


def _placed(device: DeviceLike | None) -> DeviceLike | None:
    """A default device other than the CPU applies to existing tensors too."""
    return device if (place := resolve_device(device)) is CPU else place


def _dtype(given: Any) -> dtype | None:
    """`float` and the like stand for dtypes."""
    return _C.empty((), None, given, META).dtype if isinstance(given, type) else given


@composite("torch")
def as_tensor(data: Any, dtype: dtype | None = None, device: DeviceLike | None = None) -> Tensor:
    """`data` as a tensor. Where it can, a tensor keeps its history, and an array or a storage its memory."""
    if isinstance(data, Tensor):
        return data.to(device=_placed(device), dtype=_dtype(dtype))
    if _is_array(data) and hasattr(data, "__len__"):
        return _read_array(data).to(device=_placed(device), dtype=_dtype(dtype))
    if hasattr(data, "__cuda_array_interface__") and hasattr(data, "__dlpack__"):
        return as_tensor(_shared_with(data, dtype), dtype, device)
    if is_storage(data):
        return as_tensor(data._as_tensor(), dtype, device)
    return tensor(data, dtype=dtype, device=device)


@composite("torch", tags="whole")
def frombuffer(
    buffer: Any, *, dtype: dtype, count: int = -1, offset: int = 0, requires_grad: bool = False
) -> Tensor:
    """A 1-d tensor over a buffer's memory: `count` elements, from the byte `offset` on."""
    try:
        memory = memoryview(buffer).cast("B")
    except TypeError as error:
        raise ValueError(f"frombuffer needs a contiguous buffer that is not empty: {error}") from None
    available = len(memory) - offset
    length = available if count < 0 else count * dtype.itemsize
    if offset < 0 or not 0 < length <= available or length % dtype.itemsize:
        wanted = "whole elements" if count < 0 else f"{count} elements"
        raise ValueError(
            f"a buffer of {len(memory)} bytes does not hold {wanted} of {dtype} from byte {offset} on"
        )
    return finish(_C.borrow_memory(memory[offset : offset + length]).view(dtype).detach(), requires_grad)


@composite("torch", tags="whole")
def from_file(
    filename: Any,
    shared: bool | None = None,
    size: int | None = 0,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    pin_memory: bool | None = False,
) -> Tensor:
    """A 1-d tensor that maps a file's first `size` elements. With `shared`, writes reach the file."""
    check_layout(layout)
    if resolve_device(device or CPU) is not CPU:
        raise RuntimeError(f"from_file maps a file into the CPU's memory, so the device cannot be {device}")
    if pin_memory:
        raise RuntimeError(
            "from_file maps a file, whose memory cannot be pinned; call pin_memory() on the result"
        )
    if (size := size or 0) < 0:
        raise RuntimeError(f"from_file cannot map {size} elements")
    dtype = dtype or _C.get_default_dtype()
    storage = UntypedStorage.from_file(filename, bool(shared), size * dtype.itemsize)
    return _C.tensor_over(storage, dtype, 0, (size,), (1,))


def _shared_with(obj: Any, dtype: dtype | None) -> Tensor | None:
    if isinstance(obj, Tensor):
        return obj
    if is_storage(obj):
        return obj._as_tensor()
    if _is_array(obj):
        return from_numpy(obj) if hasattr(obj, "__len__") else None
    if type(obj).__name__ == "PyCapsule" or hasattr(obj, "__dlpack__"):
        from penlight._core.dlpack import from_dlpack

        return from_dlpack(obj)
    try:
        memoryview(obj)
    except TypeError:
        return None
    return frombuffer(obj, dtype=dtype or _C.get_default_dtype())


@composite("torch")
def asarray(
    obj: Any,
    *,
    dtype: dtype | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor, over the same memory if it can be. `copy` forces a copy, or forbids one."""
    if copy is None and is_storage(obj) and obj.untyped()._private_map:
        # safetensors reads weights so. With memory of its own, each can be kept packed, and freed alone.
        obj = obj._over(obj.untyped()._copy_of_mapped())
    shared = _shared_with(obj, dtype)
    if shared is None:
        result = tensor(obj, dtype=dtype, device=device)
    else:
        result = shared.to(device=_placed(device), dtype=_dtype(dtype), copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"asarray cannot make this tensor from the {type(obj).__name__} without a copy")
    if requires_grad is None or requires_grad == result.requires_grad:
        return result
    return result.requires_grad_() if requires_grad else result.detach()


def construct(dtype: dtype | None, *args: Any, device: DeviceLike | None = None, size: Any = None) -> Tensor:
    """The legacy constructor, as in `Tensor(2, 3)` and `LongTensor([2, 3])`: integers are a shape.

    Without a `dtype`, a tensor keeps its own, and anything else gets the default.
    """
    if size is not None:
        args = (*args, Size(size))
    if len(args) == 1 and isinstance(args[0], Tensor):
        if dtype not in (None, args[0].dtype):
            raise TypeError(
                f"expected a tensor of {dtype}, but got one of {args[0].dtype}; convert it with to()"
            )
        if device is not None and resolve_device(device) is not args[0].device:
            raise TypeError(
                f"expected a tensor on {device}, but got one on {args[0].device}; move it with to()"
            )
        return args[0].view_as(args[0])
    if device is None:
        device = CPU if dtype else defaults.legacy_device
    dtype = dtype or _C.get_default_dtype()
    if len(args) == 1 and isinstance(args[0], _C.StorageBase):
        return empty((0,), dtype=dtype, device=device).set_(args[0])
    if len(args) == 1 and hasattr(args[0], "__len__") and not isinstance(args[0], Size):
        return as_tensor(args[0], dtype, device)
    try:
        shape = args[0] if len(args) == 1 and isinstance(args[0], Size) else Size(args)
    except TypeError:
        raise TypeError(f"expected sizes or one sequence, but got {args}; tensor() takes a number") from None
    return empty(shape if args else (0,), dtype=dtype, device=device)


@composite("Tensor")
def new(input: Tensor, *args: Any, device: DeviceLike | None = None, size: Any = None) -> Tensor:
    """The legacy constructor, with the input's dtype and device."""
    return construct(input.dtype, *args, device=input.device if device is None else device, size=size)
