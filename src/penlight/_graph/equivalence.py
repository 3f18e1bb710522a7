"""Shows that two graphs agree where a size has one value, as when only one expands to a batch of 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format
from penlight._graph.graph import Graph
from penlight._graph.node import Node, map_aggregate
from penlight._graph.symbols import Atom, Symbol, SymBool, SymInt, atom_of, spelled

Pins = Mapping[Atom, int]
_SHAPE_ONLY = ("expand", "view", "_view", "reshape", "contiguous")


def _against_number(condition: SymBool) -> tuple[Atom, int] | None:
    """The input's axis and the number, if the condition compares just those."""
    if len(condition.operands) == 2 and type(condition.operands[1]) is int:
        atom = atom_of(condition.operands[0])
        if atom and atom.op == "Shape" and all(origin.is_axis for origin in atom.origins):
            return atom, condition.operands[1]
    return None


def axis_held_at_one(condition: SymBool) -> Atom | None:
    found = _against_number(condition)
    return found[0] if found and (condition.op, found[1]) in (("==", 1), ("<=", 1), ("<", 2)) else None


def pins_where_false(conditions: Iterable[SymBool]) -> dict[Atom, int]:
    """The axes that can have only one value if these fail: `n != 1` and `n > 1` both leave 1."""
    pins = {}
    for condition in conditions:
        if found := _against_number(condition):
            axis, value = found[0], found[1] - (condition.op == ">=")
            if condition.op == "!=" or (condition.op in (">", ">=") and axis.bounds[True][0] == value):
                pins[axis] = value
    return pins


def pinned(size: Any, pins: Pins) -> Any:
    if not isinstance(size, SymInt):
        return size
    terms = size.terms.items()
    return sum(factor * math.prod(pins.get(atom, atom.symbol()) for atom in atoms) for atoms, factor in terms)


def is_settled(condition: SymBool, pins: Pins) -> bool:
    """Whether the pins leave nothing in a condition that varies."""
    return condition.op != "Node" and not any(
        isinstance(pinned(side, pins), Symbol) for side in condition.operands
    )


def _shape(node: Node, pins: Pins) -> list[str]:
    return [spelled(pinned(size, pins)) for size in node.meta["val"].shape]


def meaning(
    graph: Graph, attributes: Mapping[str, Any], state: Any, pins: Pins, table: dict[Any, int]
) -> int:
    """A number for what the graph does. Under one `table`, equal numbers mean equal results at the pins."""
    found: dict[Node, Any] = {}
    effects = -1  # the meaning of the last node that wrote or drew

    def of(part: Any) -> Any:
        return found[part] if isinstance(part, Node) else repr(part)

    for at, node in enumerate(graph.nodes):
        value: Any = node.meta.get("val")
        key: Any = None
        name = getattr(node.target, "_opname", getattr(node.target, "__name__", ""))
        if "guard" in node.meta:
            continue
        if isinstance(value, SymInt) and all(origin.is_axis for origin in value.origins):
            found[node] = spelled(pinned(value, pins))
        elif (
            name in _SHAPE_ONLY
            and _shape(node, pins) == _shape(node.args[0], pins)
            and value.dtype is node.args[0].meta["val"].dtype
        ):
            found[node] = found[node.args[0]]
        elif node.op == "placeholder":
            key = "input", at
        elif node.op == "get_attr":
            held = attributes[node.target]
            if isinstance(held, Graph):
                key = "graph", meaning(held, attributes, state, pins, table)
            else:
                key = node.target if node.target in state else (held.dtype, held.shape, _content(held))
        else:
            key = node.target, repr(map_aggregate((node.args, node.kwargs), of)), effects
        if key is not None:
            found[node] = table.setdefault(key, len(table))
        if node._is_statement or node.meta.get("draws"):
            effects = found[node]
    return found[graph.output_node()]


def _content(tensor: Tensor) -> bytes:
    dense = tensor.detach().cpu().clone(memory_format=contiguous_format).resolve_conj().resolve_neg()
    return bytes(dense.untyped_storage()._memory("read"))
