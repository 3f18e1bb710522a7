"""FloatTensor, LongTensor and the like: constructors that also test a tensor's dtype in `isinstance`."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import defaults, dtypes, value_types
from penlight._core.tensor import Tensor
from penlight._names import upcalls
from penlight._ops.creation.from_data import construct

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type", "typename",
]  # fmt: skip

_STEMS = {
    dtypes.bool: "Bool",
    dtypes.uint8: "Byte",
    dtypes.int8: "Char",
    dtypes.int16: "Short",
    dtypes.uint16: "UInt16",
    dtypes.int32: "Int",
    dtypes.uint32: "UInt32",
    dtypes.int64: "Long",
    dtypes.uint64: "UInt64",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat16",
    dtypes.float32: "Float",
    dtypes.float64: "Double",
    dtypes.complex64: "ComplexFloat",
    dtypes.complex128: "ComplexDouble",
}


def type_name(dtype: dtypes.dtype, device_type: str) -> str:
    """Such as `torch.FloatTensor` or `torch.meta.LongTensor`."""
    return f"torch.{'' if device_type == 'cpu' else device_type + '.'}{_STEMS[dtype]}Tensor"


class tensortype(type):
    """The class of the legacy types. No tensor has one of them as its own class."""

    dtype: dtypes.dtype
    is_cuda: bool
    is_sparse = False
    layout = value_types.strided

    def __call__(cls, *args: Any, **kwargs: Any) -> Tensor:
        if cls.is_cuda and (reason := upcalls.gpu_absence()):
            raise TypeError(f"there is no cuda device: {reason}")
        return construct(cls.dtype, *args, **({"device": "cuda"} if cls.is_cuda else {}) | kwargs)

    def __instancecheck__(cls, value: object) -> bool:
        return (
            isinstance(value, Tensor)
            and value.dtype is cls.dtype
            and (value.is_cuda if cls.is_cuda else value.is_cpu)
        )

    def __repr__(cls) -> str:
        return f"<class '{type_name(cls.dtype, 'cuda' if cls.is_cuda else 'cpu')}'>"


def define_type(dtype: dtypes.dtype, is_cuda: bool = False) -> tensortype:
    fields = {"dtype": dtype, "is_cuda": is_cuda, "__module__": "penlight.cuda" if is_cuda else "penlight"}
    return tensortype(f"{_STEMS[dtype]}Tensor", (), fields)


BoolTensor = define_type(dtypes.bool)
ByteTensor = define_type(dtypes.uint8)
CharTensor = define_type(dtypes.int8)
ShortTensor = define_type(dtypes.int16)
IntTensor = define_type(dtypes.int32)
LongTensor = define_type(dtypes.int64)
HalfTensor = define_type(dtypes.float16)
BFloat16Tensor = define_type(dtypes.bfloat16)
FloatTensor = define_type(dtypes.float32)
DoubleTensor = define_type(dtypes.float64)


def resolve(kind: Any) -> tuple[dtypes.dtype, str]:
    """The dtype and device that a legacy type, or its name, stands for."""
    if kind is Tensor or kind == "torch.Tensor":
        return _C.get_default_dtype(), defaults.legacy_device.type
    if isinstance(kind, tensortype):
        return kind.dtype, "cuda" if kind.is_cuda else "cpu"
    if not isinstance(kind, str | type):
        raise TypeError(f"expected a dtype, a type such as FloatTensor or its name, but got {kind!r}")
    for device in ("cpu", "meta", "cuda"):
        for dtype in _STEMS:
            if kind == type_name(dtype, device):
                return dtype, device
    raise ValueError(f"{kind!r} names no tensor type; expected a name such as 'torch.FloatTensor'")


def set_default_tensor_type(t: tensortype | str) -> None:
    """The legacy form of `set_default_dtype`. With a type of `cuda`, new tensors also go to the GPU."""
    dtype, device = resolve(t)
    if device == "meta" or not dtype.is_floating_point:
        raise TypeError(f"the default must be a floating-point type of the CPU or the GPU, but got {t!r}")
    if device == "cuda" and (reason := upcalls.gpu_absence()):
        raise TypeError(f"there is no cuda device: {reason}")
    defaults.legacy_device = defaults.resolve_device(device)
    _C.set_default_dtype(dtype)


def typename(obj: Any) -> str:
    """A tensor's legacy type, or the full name of anything else's class or function."""
    if isinstance(obj, Tensor):
        return type_name(obj.dtype, obj.device.type)
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
