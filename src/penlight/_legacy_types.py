"""FloatTensor, LongTensor and the like: constructors that also test a tensor's dtype in `isinstance`."""

from __future__ import annotations

from typing import Any

from penlight import _C, _defaults, _dtypes, _types
from penlight._backends import cuda
from penlight._ops.from_data import construct
from penlight._tensor import Tensor

__all__ = [
    "BFloat16Tensor", "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "HalfTensor",
    "IntTensor", "LongTensor", "ShortTensor", "set_default_tensor_type", "typename",
]  # fmt: skip

_STEMS = {
    _dtypes.bool: "Bool",
    _dtypes.uint8: "Byte",
    _dtypes.int8: "Char",
    _dtypes.int16: "Short",
    _dtypes.uint16: "UInt16",
    _dtypes.int32: "Int",
    _dtypes.uint32: "UInt32",
    _dtypes.int64: "Long",
    _dtypes.uint64: "UInt64",
    _dtypes.float16: "Half",
    _dtypes.bfloat16: "BFloat16",
    _dtypes.float32: "Float",
    _dtypes.float64: "Double",
    _dtypes.complex64: "ComplexFloat",
    _dtypes.complex128: "ComplexDouble",
}


def type_name(dtype: _dtypes.dtype, device_type: str) -> str:
    """Such as `torch.FloatTensor` or `torch.meta.LongTensor`."""
    return f"torch.{'' if device_type == 'cpu' else device_type + '.'}{_STEMS[dtype]}Tensor"


class tensortype(type):
    """The class of the legacy types. No tensor has one of them as its own class."""

    dtype: _dtypes.dtype
    is_cuda: bool
    is_sparse = False
    layout = _types.strided

    def __call__(cls, *args: Any, **kwargs: Any) -> Tensor:
        if cls.is_cuda and (reason := cuda.absence()):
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


def define_type(dtype: _dtypes.dtype, is_cuda: bool = False) -> tensortype:
    fields = {"dtype": dtype, "is_cuda": is_cuda, "__module__": "penlight.cuda" if is_cuda else "penlight"}
    return tensortype(f"{_STEMS[dtype]}Tensor", (), fields)


BoolTensor = define_type(_dtypes.bool)
ByteTensor = define_type(_dtypes.uint8)
CharTensor = define_type(_dtypes.int8)
ShortTensor = define_type(_dtypes.int16)
IntTensor = define_type(_dtypes.int32)
LongTensor = define_type(_dtypes.int64)
HalfTensor = define_type(_dtypes.float16)
BFloat16Tensor = define_type(_dtypes.bfloat16)
FloatTensor = define_type(_dtypes.float32)
DoubleTensor = define_type(_dtypes.float64)


def resolve(kind: Any) -> tuple[_dtypes.dtype, str]:
    """The dtype and device that a legacy type, or its name, stands for."""
    if kind is Tensor or kind == "torch.Tensor":
        return _C.get_default_dtype(), _defaults.legacy_device.type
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
    if device == "cuda" and (reason := cuda.absence()):
        raise TypeError(f"there is no cuda device: {reason}")
    _defaults.legacy_device = _defaults.resolve_device(device)
    _C.set_default_dtype(dtype)


def typename(obj: Any) -> str:
    """A tensor's legacy type, or the full name of anything else's class or function."""
    if isinstance(obj, Tensor):
        return type_name(obj.dtype, obj.device.type)
    named = obj if hasattr(obj, "__qualname__") else type(obj)
    module = getattr(named, "__module__", None)
    return named.__qualname__ if module in (None, "builtins") else f"{module}.{named.__qualname__}"
