"""Reads a schema such as `add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from penlight._core import absent_types, dtypes, value_types
from penlight._core.generator import Generator
from penlight._core.tensor import Tensor

_LONGEST = 20_000
_SCHEMA = re.compile(r"(?:(\w+)::)?(\w+)(?:\.(\w+))?\s*\((.*?)\)\s*->\s*(.+)", re.DOTALL)
_ITEM = re.compile(r"""(?:"[^"]*"|'[^']*'|\[[^\[\]]*\]|[^,])+""")
_ARGUMENT = re.compile(
    r"(\w+)(?:\(([^()]*)\)|(!))?((?:\?|\[\d*\]){0,4})(?:\s+(\w+))?(?:\s*=\s*(.+))?", re.DOTALL
)
_NAMED_DEFAULTS = {
    "None": None,
    "True": True,
    "False": False,
    "Mean": 1,
    **{str(kind).rpartition(".")[2]: kind for kind in dtypes.DTYPES},
    **{name: kind for name, kind in vars(absent_types).items() if isinstance(kind, dtypes.dtype)},
    "long": dtypes.int64,
    "float": dtypes.float32,
    "contiguous_format": value_types.contiguous_format,
    "strided": value_types.strided,
}
# PyTorch prints these defaults as numbers.
_NUMBERED = {
    ("ScalarType", "4"): dtypes.int64,
    ("ScalarType", "6"): dtypes.float32,
    ("MemoryFormat", "0"): value_types.contiguous_format,
    ("Layout", "0"): value_types.strided,
}
_NO_DEFAULT: Any = object()


def _is_whole(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, Tensor)


def _is_real(value: Any) -> bool:
    return hasattr(value, "__float__") and not isinstance(value, Tensor)


_TYPES: dict[str, Callable[[Any], bool]] = {
    "Tensor": lambda value: isinstance(value, Tensor),
    **dict.fromkeys(("int", "SymInt", "DeviceIndex"), _is_whole),
    **dict.fromkeys(("float", "SymFloat"), _is_real),
    **dict.fromkeys(("Scalar", "complex"), lambda value: isinstance(value, complex) or _is_real(value)),
    **dict.fromkeys(("bool", "SymBool"), lambda value: isinstance(value, int)),
    "str": lambda value: isinstance(value, str),
    "ScalarType": lambda value: isinstance(value, dtypes.dtype),
    "Layout": lambda value: isinstance(value, value_types.layout),
    "MemoryFormat": lambda value: isinstance(value, value_types.memory_format),
    "Device": lambda value: isinstance(value, value_types.device | str),
    "Generator": lambda value: isinstance(value, Generator),
    "Any": lambda value: True,
}
_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("int", "SymInt", "DeviceIndex"), int),
    **dict.fromkeys(("float", "SymFloat"), float),
    **dict.fromkeys(("bool", "SymBool"), bool),
    "Device": value_types.device,
}


def _fits(kind: str, value: Any) -> bool:
    if kind.endswith("?"):
        return value is None or _fits(kind[:-1], value)
    if not kind.endswith("]"):
        return _TYPES[kind](value)
    element, _, length = kind[:-1].rpartition("[")
    if isinstance(value, list | tuple):
        return all(_fits(element, item) for item in value)
    return bool(length) and _fits(element, value)


def as_declared(kind: str, value: Any) -> Any:
    """A value that fits a type, as a kernel gets it. One number for an `int[2]` is a list of two."""
    kind = kind.removesuffix("?")
    if value is None:
        return None
    if kind.endswith("]"):
        element, _, length = kind[:-1].rpartition("[")
        items = value if isinstance(value, list | tuple) else [value] * int(length)
        return [as_declared(element, item) for item in items]
    return _CONVERSIONS[kind](value) if kind in _CONVERSIONS else value


@dataclass(frozen=True)
class AliasInfo:
    """Which other arguments and results a tensor shares memory with, and whether the op writes to it."""

    before_set: frozenset[str]
    after_set: frozenset[str]
    is_write: bool


@dataclass(frozen=True)
class Argument:
    """A parameter or a result. Its `type` is the schema's text, such as `int[]?`."""

    name: str
    type: str
    default: Any
    kwarg_only: bool
    alias_info: AliasInfo | None

    @property
    def default_value(self) -> Any:
        return self.default if self.has_default_value() else None

    @property
    def is_write(self) -> bool:
        return self.alias_info is not None and self.alias_info.is_write

    @property
    def is_out(self) -> bool:
        return self.kwarg_only and self.is_write

    def has_default_value(self) -> bool:
        return self.default is not _NO_DEFAULT

    def is_default(self, value: Any) -> bool:
        return type(value) is type(self.default) and value == self.default


def _default(text: str) -> Any:
    if text in _NAMED_DEFAULTS:
        return _NAMED_DEFAULTS[text]
    if text.startswith("[") and text.endswith("]") and text.count("[") == 1:
        return [_default(item.strip()) for item in _ITEM.findall(text[1:-1].strip())]
    if text[0] in "'\"":
        return json.loads(text) if text[0] == '"' else text[1:-1]
    return int(text) if text.lstrip("-").isdigit() else float(text)


def _arguments(text: str) -> list[Argument]:
    found, kwarg_only = [], False
    for item in map(str.strip, _ITEM.findall(text.strip())):
        if item == "*":
            kwarg_only = True
            continue
        match = _ARGUMENT.fullmatch(item)
        if not match or match[1] not in _TYPES:
            raise ValueError(f"{item!r} is not a known type followed by a name")
        kind, alias, bang, suffix, name, default = match.groups("")
        alias, info = alias or bang, None
        if alias:
            before, _, after = alias.replace("!", "").replace(" ", "").partition("->")
            info = AliasInfo(
                frozenset(before.split("|")), frozenset((after or before).split("|")), "!" in alias
            )
        value = _NUMBERED.get((kind, default), _default(default)) if default else _NO_DEFAULT
        found.append(Argument(name, kind + suffix, value, kwarg_only, info))
    return found


class FunctionSchema:
    """An op's name, parameters and results."""

    def __init__(self, text: str, namespace: str = "") -> None:
        try:
            match = _SCHEMA.fullmatch(text.strip()) if len(text) <= _LONGEST else None
            if not match:
                raise ValueError(f"expected 'name(parameters) -> results', in at most {_LONGEST} characters")
            space, name, self.overload_name, parameters, results = match.groups("")
            self.arguments = _arguments(parameters)
            self.returns = _arguments(results[1:-1] if results[0] + results[-1] == "()" else results)
            names = [argument.name for argument in self.arguments]
            if len({*names} - {""}) != len(names):
                raise ValueError("each parameter needs a name of its own")
        except ValueError as error:
            raise RuntimeError(f"cannot read the schema {text[:200]!r}: {error}") from None
        self.name = f"{space or namespace}::{name}"
        self.signature = f"({parameters}) -> {results}"
        self.is_mutable = any(argument.is_write for argument in self.arguments)
        self.positional = [argument for argument in self.arguments if not argument.kwarg_only]

    def __repr__(self) -> str:
        return f"{self.name}{'.' * bool(self.overload_name)}{self.overload_name}{self.signature}"

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], *, numbers_are_tensors: bool = False
    ) -> dict[str, Any]:
        """A value for each parameter, by name. Raises RuntimeError if the call does not fit."""
        if len(args) > len(self.positional):
            raise RuntimeError(f"{self} takes {len(self.positional)} arguments by position, not {len(args)}")
        given = {argument.name: value for argument, value in zip(self.positional, args)}
        for name in kwargs:
            if name in given or all(name != argument.name for argument in self.arguments):
                raise RuntimeError(f"{self} got the argument {name!r} twice, or has none of that name")
        given |= kwargs
        values = {}
        for argument in self.arguments:
            value = values[argument.name] = given.get(argument.name, argument.default)
            if value is _NO_DEFAULT:
                raise RuntimeError(f"{self} needs the argument {argument.name!r}")
            if not _fits(argument.type, value) and not (
                numbers_are_tensors and argument.type == "Tensor" and _fits("Scalar", value)
            ):
                raise RuntimeError(
                    f"{self}: {argument.name!r} must be {argument.type}, but got {type(value).__name__}"
                )
        return values

    def spelt(
        self, values: Mapping[str, Any], *, short: bool = True
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Bound values as a call. A `short` one leaves out the defaults that it can."""
        count = len(self.positional)
        while (
            short and count and self.positional[count - 1].is_default(values[self.positional[count - 1].name])
        ):
            count -= 1
        return tuple(values[argument.name] for argument in self.positional[:count]), {
            argument.name: values[argument.name]
            for argument in self.arguments
            if argument.kwarg_only and not (short and argument.is_default(values[argument.name]))
        }
