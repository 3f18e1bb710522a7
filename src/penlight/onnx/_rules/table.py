"""The two ways to teach the exporter an op. A composite that has neither is captured through its definition.

Both get every argument of the op, checked already, with symbols for dynamic sizes. An op is named as under
`penlight` or `Tensor`, or as `functional.NAME`, or by its private name; a custom op as `space::name`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from penlight._dispatch.registry import EXPORTS, OPS, F, Function
from penlight._graph.definitions import entering

# Each is keyed by the op's unique name.
RULES: dict[str, Function] = {}
OF_COMPLEX: dict[str, Function] = {}  # the rules for calls that have a complex operand
DEFINITIONS: dict[str, Function] = {}
DECLINING: set[str] = set()


def _keys(names: str) -> Iterator[str]:
    for name in names.split():
        namespace, _, last = name.rpartition(".")
        places = [EXPORTS[namespace]] if namespace else [EXPORTS["torch"], EXPORTS["Tensor"], OPS]
        yield name if "::" in name else next(place[last] for place in places if last in place).unique_name


def rule(names: str, *, declines: bool = False) -> Callable[[F], F]:
    """Writes nodes: `function(graph, *arguments)`, all by position and with values for tensors.

    What it returns is cast to the result's dtype. The op must write to no tensor. A rule that `declines`
    may return NotImplemented, to have the op taken apart; it is tried during the capture, with no `result`.
    """
    DECLINING.update(_keys(names) if declines else ())
    return entering(RULES, " ".join(_keys(names)))


def definition(names: str) -> Callable[[F], F]:
    """Says the op in other ops, if its definition is missing or fixes sizes. It is called as the op is.

    It may return NotImplemented, to fall back on the op's own definition.
    """
    return entering(DEFINITIONS, " ".join(_keys(names)))
