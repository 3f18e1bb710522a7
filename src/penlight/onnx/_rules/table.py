"""The two ways to teach the exporter an op. A composite that has neither is traced through its definition.

Both get every argument of the op, checked already, with symbols for dynamic sizes. Either may return
NotImplemented, to fall back on the op's own definition. An op is named as under `penlight` or `Tensor`, or as
`functional.NAME`, or by its private name.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from penlight._dispatch.registry import EXPORTS, OPS, Function

F = TypeVar("F", bound=Function)

# Each is keyed by the op's definition, which all its forms share.
RULES: dict[Function, Function] = {}
DEFINITIONS: dict[Function, Function] = {}


def _key(name: str) -> Function:
    namespace, _, last = name.rpartition(".")
    places: list[dict[str, Any]] = (
        [EXPORTS[namespace]] if namespace else [EXPORTS["torch"], EXPORTS["Tensor"], OPS]
    )
    return next(place[last] for place in places if last in place).definition


def _entering(table: dict[Function, Function], names: str) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.update(dict.fromkeys(map(_key, names.split()), function))
        return function

    return enter


def rule(names: str) -> Callable[[F], F]:
    """Writes nodes: `function(graph, *arguments)`, all by position and with values for tensors.

    The tracer casts what it returns to the result's dtype. The op must write to no tensor.
    """
    return _entering(RULES, names)


def definition(names: str) -> Callable[[F], F]:
    """Says the op in other ops, if its definition is missing or fixes sizes. It is called as the op is."""
    return _entering(DEFINITIONS, names)


MAY_COPY = {_key("reshape"), _key("contiguous")}
RESHAPES = {_key(name) for name in ("_view", "reshape", "squeeze", "unsqueeze", "detach")}
