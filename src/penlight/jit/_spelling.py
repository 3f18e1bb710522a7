"""How Python's names, values and types are spelt in an archive's code."""

from __future__ import annotations

import collections.abc
import enum
import keyword
import math
import re
import types
import typing
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight._jit_internal import _BroadcastingList
from penlight.futures import Future
from penlight.jit._program import Member, Type
from penlight.jit._values import NUMBERED_TYPES, NUMBERS, Instance

# An archive's code gives these a meaning of their own.
_RESERVED = """
    torch ops annotate fork getattr inf nan infj nanj uninitialized unchecked_cast CONSTANTS NoneType Ellipsis
"""
_PLAIN: dict[Any, str] = {
    **{each: each.__name__ for each in (bool, int, float, complex, str, type(None))},
    **dict.fromkeys(NUMBERED_TYPES, "int"),
    Tensor: "Tensor",
    penlight.device: "Device",
    penlight.Generator: "Generator",
}
_GENERIC: dict[Any, str] = {
    **dict.fromkeys((list, collections.abc.Sequence), "List"),
    **dict.fromkeys((dict, collections.OrderedDict), "Dict"),
    Future: "Future",
}
SCALARS = (int, float, complex, str, type(None), penlight.device, *NUMBERED_TYPES)


class Unwritable(RuntimeError):
    """TorchScript has no way to say something."""

    is_placed = False


def home_of(obj: Any) -> str:
    """Its module. Under the alias, some of penlight's are named as PyTorch's."""
    return re.sub(r"^torch\b", "penlight", getattr(obj, "__module__", None) or "")


def is_identifier(name: str) -> bool:
    return name.isascii() and name.isidentifier() and not keyword.iskeyword(name)


def identifier(name: str) -> str:
    """A variable's name, changed only if it must be."""
    if is_identifier(name) and name not in _RESERVED.split():
        return name
    return "_" + re.sub(r"[^\w]|[^\x00-\x7f]", lambda found: f"_{ord(found[0]):x}", name) + "_"


def quoted(text: str) -> str:
    is_plain = lambda byte: 32 <= byte < 127 and byte not in b'"\\'  # noqa: E731
    return '"' + "".join(chr(byte) if is_plain(byte) else f"\\{byte:03o}" for byte in text.encode()) + '"'


def member(owner: str, name: str) -> str:
    return f"{owner}.{name}" if is_identifier(name) else f"getattr({owner}, {quoted(name)})"


def tuple_text(items: collections.abc.Sequence[str]) -> str:
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def scalar_text(value: Any) -> str:
    if isinstance(value, str):
        return quoted(value)
    if isinstance(value, penlight.device):
        return f"torch.device({quoted(str(value))})"
    if isinstance(value, complex):
        return f"complex({scalar_text(value.real)}, {scalar_text(value.imag)})"
    if value is None or isinstance(value, bool):
        return repr(value)
    number = float(value) if isinstance(value, float) else int(NUMBERS.get(value, value))
    if isinstance(number, int) and not -(2**63) <= number < 2**63:
        raise Unwritable(f"the integer {number}, which needs more than 64 bits")
    return f"({number!r})" if math.copysign(1, number) < 0 else repr(number)


def is_constant(value: Any) -> bool:
    """Whether it can be written in code, and cannot change."""
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return all(map(is_constant, value))
    return isinstance(value, (*SCALARS, enum.Enum))


def _common(kinds: collections.abc.Iterable[Type], default: str) -> Type:
    distinct = set(kinds) or {Type(default)}
    if len(distinct) == 2 and Type("NoneType") in distinct:
        return Type("Optional", (*distinct - {Type("NoneType")},))
    if len(distinct) > 1:
        raise Unwritable(f"a container that mixes {' and '.join(sorted(map(str, distinct)))}")
    return distinct.pop()


def type_of(value: Any, name_class: Callable[[Any], str]) -> Type:
    """As in PyTorch, an empty container is of tensors."""
    if isinstance(value, Instance | Member | enum.Enum) or hasattr(value, "_fields"):
        return Type(name_class(value))
    if isinstance(value, int):
        scalar_text(value)  # which checks its size
    if name := next((name for kind, name in _PLAIN.items() if isinstance(value, kind)), None):
        return Type(name)
    if isinstance(value, tuple):
        return Type("Tuple", tuple(type_of(item, name_class) for item in value))
    if isinstance(value, list):
        return Type("List", (_common((type_of(item, name_class) for item in value), "Tensor"),))
    if isinstance(value, dict):
        key = _common((type_of(key, name_class) for key in value), "str")
        if key.name not in ("str", "int", "float", "bool", "Tensor"):
            raise Unwritable(f"a dict whose keys are of {key}")
        return Type("Dict", (key, _common((type_of(item, name_class) for item in value.values()), "Tensor")))
    return Type(name_class(value))


def declared_type(annotation: Any, name_class: Callable[[Any], str], resolve: Callable[[str], Any]) -> Type:
    """`resolve` gives the meaning of an annotation that is a string."""

    def read(annotation: Any) -> Type:
        if isinstance(annotation, str | typing.ForwardRef):
            return read(resolve(annotation if isinstance(annotation, str) else annotation.__forward_arg__))
        origin, parts = typing.get_origin(annotation), typing.get_args(annotation)
        if annotation is Any or annotation is None:
            return Type("Any" if annotation else "NoneType")
        if origin is typing.Annotated and isinstance(parts[1], _BroadcastingList):
            return Type(f"BroadcastingList{parts[1].length}", read(parts[0]).parts)
        if origin in (typing.Annotated, typing.Final):
            return read(parts[0])
        if origin in (typing.Union, types.UnionType):
            others = tuple(dict.fromkeys(read(each) for each in parts if each is not type(None)))
            if len(others) == 1:
                return Type("Optional", others) if type(None) in parts else others[0]
            return Type("Union", tuple(map(read, parts)))
        if origin is tuple and ... not in parts:
            return Type("Tuple", tuple(map(read, parts)))
        if origin in _GENERIC and parts:
            return Type(_GENERIC[origin], tuple(map(read, parts)))
        if annotation is penlight.Size:
            return Type("List", (Type("int"),))
        if type(annotation) is type(penlight.LongTensor):
            return Type("Tensor")
        if isinstance(annotation, type) and origin is None:
            plain = (name for kind, name in _PLAIN.items() if issubclass(annotation, kind))
            name = None if issubclass(annotation, enum.Enum) else next(plain, None)
            return Type(name or name_class(annotation))
        raise Unwritable(f"the type {annotation}")

    return read(annotation)
