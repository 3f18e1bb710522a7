"""The element types."""

from __future__ import annotations

import builtins
from typing import Any


class dtype:
    """An element type. There is one object for each."""

    __module__ = "penlight"
    __slots__ = ("_name", "is_complex", "is_floating_point", "is_signed", "itemsize")

    def __init__(self, name: str, itemsize: builtins.int) -> None:
        self._name = name
        self.itemsize = itemsize
        self.is_floating_point = "float" in name
        self.is_complex = "complex" in name
        self.is_signed = name != "bool" and not name.startswith("u")

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name

    def to_real(self) -> dtype:
        """The type of a complex type's parts; any other type is its own."""
        return {complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        """The complex type whose parts hold this floating-point type."""
        if not (self.is_floating_point or self.is_complex):
            raise RuntimeError(f"{self} has no complex counterpart")
        return complex128 if self.to_real() is float64 else complex64


bool = dtype("bool", 1)
uint8 = dtype("uint8", 1)
int8 = dtype("int8", 1)
int16 = short = dtype("int16", 2)
uint16 = dtype("uint16", 2)
int32 = int = dtype("int32", 4)
uint32 = dtype("uint32", 4)
int64 = long = dtype("int64", 8)
uint64 = dtype("uint64", 8)
float16 = half = dtype("float16", 2)
bfloat16 = dtype("bfloat16", 2)
float32 = float = dtype("float32", 4)
float64 = double = dtype("float64", 8)
complex64 = cfloat = dtype("complex64", 8)
complex128 = cdouble = dtype("complex128", 16)

# In the order of DType in csrc/core/dtype.h.
DTYPES = (
    *(bool, uint8, int8, int16, uint16, int32, uint32, int64, uint64),
    *(float16, bfloat16, float32, float64, complex64, complex128),
)
HALVES = (float16, bfloat16)


def from_python_type(kind: Any) -> Any:
    """The dtype that `float`, `int`, `bool` or `complex` stands for. Anything else is left as it is."""
    if type(kind) is not type or kind.__module__ != "builtins":
        return kind
    return {"float": float64, "int": int64, "bool": bool, "complex": complex128}.get(kind.__name__, kind)


def kind_of(type: dtype) -> str:
    """`bool`, `int`, `float` or `complex`."""
    if type.is_floating_point:
        return "float"
    return "complex" if type.is_complex else "bool" if type is bool else "int"
