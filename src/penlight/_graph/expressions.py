"""Writes values as Python expressions. No text from a graph reaches the code unless it is an identifier or
a literal made here; an object that has no literal becomes a global of the code."""

from __future__ import annotations

import builtins
import enum
import math
import operator
import sys
import types
import typing
from typing import Any

from penlight._core import value_types
from penlight._core.dtypes import dtype
from penlight._graph.names import Namespace, follow, is_identifier, public_path
from penlight._graph.node import Node

BINARY = {
    getattr(operator, name): symbol
    for name, symbol in zip(
        "add sub mul truediv floordiv mod pow matmul lshift rshift and_ or_ xor eq ne lt le gt ge".split(),  # noqa: SIM905
        "+ - * / // % ** @ << >> & | ^ == != < <= > >=".split(),  # noqa: SIM905
    )
}
UNARY: dict[Any, str] = {operator.neg: "-", operator.pos: "+", operator.invert: "~"}


def _is_plain_attribute(name: object) -> bool:
    """Inside a class, Python would respell a name that only starts with two underscores."""
    return is_identifier(name) and (not str(name).startswith("__") or str(name).endswith("__"))


class Expressions:
    """`variables` are the function's names for nodes, and `globals` gathers what else the code needs."""

    def __init__(self, names: Namespace, variables: dict[Node, str]) -> None:
        self._names, self.variables = names, variables
        self.globals: dict[str, Any] = {}
        self._known: dict[int, str] = {}

    def named(self, hint: str, value: Any) -> str:
        """The name of a global with this value."""
        if id(value) not in self._known:
            is_free = hint not in self._names.taken and _is_plain_attribute(hint)
            is_builtin = is_free and vars(builtins).get(hint, self) is value
            name = hint if is_builtin or (is_free and hint not in vars(builtins)) else self._names.fresh(hint)
            self._names.taken.add(name)
            self._known[id(value)] = name
            if not is_builtin:
                self.globals[name] = value
        return self._known[id(value)]

    def builtin(self, name: str) -> str:
        return self.named(name, vars(builtins)[name])

    def reference(self, value: Any, path: str | None = None) -> str:
        """An object by its path under `torch` if that leads to it, and otherwise as a global."""
        if isinstance(value, types.MethodType) and isinstance(value.__self__, type):
            return self.attribute(self.reference(value.__self__), value.__name__)
        root, _, rest = (path := path or public_path(value)).partition(".")
        if root == "torch" and all(map(is_identifier, rest.split("."))):
            try:
                if follow(sys.modules["penlight"], rest) is value:
                    return f"{self.named('torch', sys.modules['penlight'])}.{rest}"
            except AttributeError:
                pass
        hint = path.removeprefix("builtins.").replace(".", "_")
        return self.named(hint.lstrip("_") if hint.startswith("__") else hint, value)

    def attribute(self, owner: str, name: Any) -> str:
        if _is_plain_attribute(name):
            return f"{owner}.{name}"
        text = self.value(name)
        if type(name) is str and text == f"'{name}'" and '"' not in name:
            text = f'"{name}"'
        return f"{self.builtin('getattr')}({owner}, {text})"

    def operand(self, value: Any) -> str:
        """A value that an operator or a dot cannot pull apart."""
        text = self.value(value)
        return f"({text})" if text.startswith("-") else text

    def receiver(self, value: Any) -> str:
        return self.value(value) if isinstance(value, Node) else f"({self.value(value)})"

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> str:
        named = (
            f"{key} = {self.value(item)}" if _is_plain_attribute(key) else f"**{self.value({key: item})}"
            for key, item in kwargs.items()
        )
        return ", ".join([*map(self.value, args), *named])

    def _float(self, value: float) -> str:
        if math.isfinite(value):
            return float.__repr__(value)
        if math.isnan(value):
            return self.named("nan", math.nan)
        return "-" * (value < 0) + self.named("inf", math.inf)

    def value(self, value: Any) -> str:
        if isinstance(value, Node):
            if value not in self.variables:
                raise RuntimeError(f"the graph uses {value}, which is not among its nodes")
            return self.variables[value]
        if value is None or type(value) in (bool, int, str, bytes):
            return repr(value)
        if isinstance(value, enum.Enum) and type(value).__members__.get(value.name) is value:
            return self.attribute(self.reference(type(value)), value.name)
        if isinstance(value, float):
            return self._float(value)
        if isinstance(value, complex):
            return f"{self.builtin('complex')}({self._float(value.real)}, {self._float(value.imag)})"
        if isinstance(value, tuple):
            if hasattr(value, "_fields"):
                return f"{self.reference(type(value))}({self.arguments(value, {})})"
            return f"({self.arguments(value, {})}{',' * (len(value) == 1)})"
        if isinstance(value, list):
            return f"[{self.arguments(value, {})}]"
        if isinstance(value, dict):
            return "{" + ", ".join(f"{self.value(key)}: {self.value(value[key])}" for key in value) + "}"
        if isinstance(value, slice | range):
            bounds = (value.start, value.stop, value.step)
            return f"{self.builtin(type(value).__name__)}({self.arguments(bounds, {})})"
        if value is ...:
            return self.builtin("Ellipsis")
        if isinstance(value, value_types.device):
            index = "" if value.index is None else f", index={self.value(value.index)}"
            return f"{self.named('device', value_types.device)}(type={self.value(value.type)}{index})"
        if isinstance(value, dtype | value_types.layout | value_types.memory_format):
            return self.reference(value, repr(value))
        return self.reference(value)

    def annotation(self, kind: Any) -> str:
        if kind is None or isinstance(kind, str):
            return self.value(kind)
        if kind is types.NoneType:
            return self.named("NoneType", kind)
        origin, members = typing.get_origin(kind), typing.get_args(kind)
        if origin is types.UnionType:
            origin = typing.Union
        elif origin and not isinstance(kind, types.GenericAlias):
            origin = (
                getattr(typing, getattr(kind, "_name", None) or "", origin)
                if origin != typing.Union
                else origin
            )
        if members and not any(isinstance(member, list) for member in members):
            return f"{self.reference(origin)}[{','.join(map(self.annotation, members))}]"
        return self.value(origin or kind)
