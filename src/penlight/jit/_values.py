"""What a file's code can hold, and how such values are checked against its types.

They are tensors, numbers, strings, devices, lists, tuples, dicts, futures and the objects of the file's own
classes. As in PyTorch, a dtype, a layout and a memory format are numbers there.
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Mapping
from typing import Any

import penlight
from penlight import Tensor
from penlight.futures import Future
from penlight.jit._program import Kind, Member, Program, Type, damaged


def _numbered(names: str) -> dict[int, Any]:
    return {at: getattr(penlight, name) for at, name in enumerate(names.split()) if name != "-"}


NUMBERED = {
    "ScalarType": _numbered("""
        uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128 bool - - -
        bfloat16 - - - - - - - float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz uint16 uint32 uint64
    """),
    "Layout": _numbered("strided sparse_coo sparse_csr - sparse_csc sparse_bsr sparse_bsc jagged"),
    "MemoryFormat": _numbered("contiguous_format preserve_format channels_last channels_last_3d"),
}
NUMBERS = {value: number for table in NUMBERED.values() for number, value in table.items()}
NUMBERED_TYPES = (penlight.dtype, penlight.layout, penlight.memory_format)


def from_number(what: str, number: int | None) -> Any:
    if number is not None and number not in NUMBERED[what]:
        raise NotImplementedError(f"penlight has no {what} with the number {number}")
    return None if number is None else NUMBERED[what][number]


class Instance:
    """An object of a file's class. Its code reaches only the tables that `_holder` returns."""

    _kind: Kind
    _attributes: dict[str, Any]

    def _holder(self, name: str) -> dict[str, Any]:
        return self._attributes

    def _routines(self) -> dict[Any, Any]:
        """Its methods as they have been lowered."""
        return self._kind.routines


class ScriptObject(Instance):
    """An object that is no module."""

    def __init__(self, kind: Kind) -> None:
        if kind.base:
            raise damaged(f"it makes an object of the {kind.base} {kind.name}")
        self._kind, self._attributes = kind, {}

    def __getattr__(self, name: str) -> Any:
        from penlight.jit._loaded import member_of

        return member_of(self, name)


_CLASSES: dict[str, Any] = {
    "Tensor": Tensor,
    "float": float,
    "bool": bool,
    "complex": complex,
    "number": (int, float, complex),
    "str": str,
    "Device": penlight.device,
    "Generator": penlight.Generator,
    "NoneType": type(None),
    "Future": Future,
    "Any": object,
    "list": list,
    "tuple": tuple,
    "dict": dict,
}


def fits(value: Any, kind: Type, program: Program) -> bool:
    name, parts = kind
    if name in _CLASSES:
        return isinstance(value, _CLASSES[name])
    match name:
        case "int":
            return type(value) is int or isinstance(value, penlight.SymInt)
        case "Optional" | "Union":
            return (name == "Optional" and value is None) or any(fits(value, x, program) for x in parts)
        case "List" if parts:
            return isinstance(value, list) and all(fits(item, parts[0], program) for item in value)
        case "Tuple":
            return (
                isinstance(value, tuple)
                and len(value) == len(parts)
                and all(fits(item, part, program) for item, part in zip(value, parts))
            )
        case "Dict" if parts:
            return isinstance(value, dict) and all(
                fits(pair, Type("Tuple", parts), program) for pair in value.items()
            )
    if name.startswith("BroadcastingList"):
        return fits(value, Type("List", parts), program)
    declared = program.kind(name)
    if declared.base == "NamedTuple":
        return type(value) is declared.tuple_class
    if isinstance(value, Instance) and declared.base.endswith("Interface"):
        return declared.methods.keys() <= value._kind.methods.keys()
    return name == (
        value._kind.name if isinstance(value, Instance) else isinstance(value, Member) and value.kind
    )


def broadcast(value: Any, length: int) -> Any:
    """For a parameter that is a list, for which one number can stand."""
    return [value] * length if isinstance(value, int | float) else value and list(value)


def conformed(value: Any, kind: Type, program: Program) -> Any:
    """A value from Python as the type has it, in containers of its own. Raises TypeError if it is not one."""
    name, parts = kind
    if name.startswith("BroadcastingList"):
        return conformed(broadcast(value, int(name[-1])), Type("List", parts), program)
    match name, value:
        case "Optional", _ if parts:
            return None if value is None else conformed(value, parts[0], program)
        case "Union", _:
            for part in sorted(parts, key=lambda part: not fits(value, part, program)):
                try:
                    return conformed(value, part, program)
                except TypeError:
                    continue
        case "List", list() | tuple() if parts:
            return [conformed(item, parts[0], program) for item in value]
        case "Tuple", list() | tuple() if len(value) == len(parts):
            return tuple(conformed(item, part, program) for item, part in zip(value, parts))
        case "Dict", Mapping() if parts:
            return dict(conformed(pair, Type("Tuple", parts), program) for pair in value.items())
        case "Any", _:
            return _any(value, kind, program)
        case _ if fits(value, kind, program):
            return value
        case "int", _:
            return NUMBERS[value] if isinstance(value, NUMBERED_TYPES) else int(operator.index(value))
        case "float", _ if hasattr(value, "__float__"):
            return float(value)
        case "complex", int() | float():
            return complex(value)
        case "bool", _ if isinstance(value, int) or hasattr(value, "dtype"):
            return bool(value)
        case "Device", str():
            return penlight.device(value)
        case _, enum.Enum() if name.startswith("__torch__") and value.name in program.kind(name).members:
            return program.kind(name).members[value.name]
        case _, tuple() if name.startswith("__torch__") and program.kind(name).base == "NamedTuple":
            declared = program.kind(name)
            return declared.tuple_class(
                *conformed(value, Type("Tuple", (*declared.types.values(),)), program)
            )
    raise TypeError(f"expected {kind}, but got {type(value).__name__}")


def _any(value: Any, kind: Type, program: Program) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_any(item, kind, program) for item in value)
    if isinstance(value, dict):
        return dict(_any(pair, kind, program) for pair in value.items())
    if isinstance(value, Tensor | int | float | complex | str | penlight.device | Instance | Member | None):
        return value
    raise TypeError(f"TorchScript has no type for a {type(value).__name__}")


_FLAGS = "is_cpu is_cuda is_meta is_mkldnn is_mps is_xpu is_xla is_sparse is_sparse_csr is_quantized is_leaf"
_PROPERTIES = "T mT mH H data grad device ndim real imag requires_grad retains_grad itemsize nbytes"
TENSOR_PROPERTIES: dict[str, Any] = {
    **{name: operator.attrgetter(name) for name in f"{_FLAGS} {_PROPERTIES}".split()},
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: NUMBERS[tensor.dtype],
    "layout": lambda tensor: NUMBERS[tensor.layout],
    "is_nested": lambda tensor: "_kept" in vars(tensor),  # see _tensor_ops.py
}


def get_attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Instance):
        if name in (holder := owner._holder(name)):
            return holder[name]
        if name in owner._kind.constants:
            return owner._kind.constants[name]
    elif isinstance(owner, Tensor):
        if name in TENSOR_PROPERTIES:
            return TENSOR_PROPERTIES[name](owner)
    elif isinstance(owner, tuple):
        if name in (fields := getattr(type(owner), "_fields", ())):
            return owner[fields.index(name)]
    elif isinstance(owner, Member) and name in ("name", "value"):
        return owner.name if name == "name" else owner.value
    elif isinstance(owner, penlight.device) and name in ("type", "index"):
        return owner.type if name == "type" else owner.index
    raise RuntimeError(f"a {type(owner).__name__} has no attribute {name!r} in TorchScript")


def set_attribute(owner: Any, name: str, value: Any) -> None:
    if not isinstance(owner, Instance):
        raise RuntimeError(f"TorchScript cannot set {name!r} on a {type(owner).__name__}")
    owner._holder(name)[name] = value
