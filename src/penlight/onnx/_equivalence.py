"""Shows that two graphs agree where a size has one value, as when only one expands to a batch of 1."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from penlight.onnx._graph import Graph, Value, raw_bytes
from penlight.onnx._symbols import Atom, Integer, Symbol, spelled

Pins = Mapping[Atom, int]


def _axis(size: Any) -> Atom | None:
    """The input's axis, if the size is just that."""
    if not isinstance(size, Integer) or list(size.terms.values()) != [1]:
        return None
    atom, *more = next(iter(size.terms))
    return atom if atom.op == "Shape" and not more else None


def axis_held_at_one(condition: Any) -> Atom | None:
    left, relation, right = condition
    is_one = type(right) is int and (relation, right) in (("==", 1), ("<=", 1), ("<", 2))
    return _axis(left) if is_one else None


def pins_where_false(conditions: Iterable[Any]) -> dict[Atom, int]:
    """The axes that can have only one value if these fail: `n != 1` and `n > 1` both leave 1."""
    pins = {}
    for left, relation, right in conditions:
        if (axis := _axis(left)) and type(right) is int:
            value = right - (relation == ">=")
            if relation == "!=" or (relation in (">", ">=") and axis.bounds[0] == value):
                pins[axis] = value
    return pins


def pinned(size: Any, pins: Pins) -> Any:
    if not isinstance(size, Integer):
        return size
    terms = size.terms.items()
    return sum(factor * math.prod(pins.get(atom, atom.symbol()) for atom in atoms) for atoms, factor in terms)


def is_settled(condition: Any, pins: Pins) -> bool:
    """Whether the pins leave nothing in a condition that varies."""
    left, _, right = condition
    return not any(isinstance(pinned(side, pins), Symbol) for side in (left, right))


def _shape(value: Value, pins: Pins) -> tuple[str, ...] | None:
    is_known = all(size is not None for size in value.shape)
    return tuple(spelled(pinned(size, pins)) for size in value.shape) if is_known else None


def meanings(graph: Graph, outputs: Mapping[str, Value], pins: Pins, table: dict[Any, int]) -> dict[str, int]:
    """A number for each output. Under one `table`, equal numbers mean equal values at the pinned sizes."""
    found: dict[Value | None, int] = {None: -1}

    def meaning(value: Any) -> int:
        if value not in found:
            is_constant = value.name.startswith("/")
            key = (value.dtype, value.shape, bytes(raw_bytes(value.data))) if is_constant else value.name
            found[value] = table.setdefault(key, len(table))
        return found[value]

    draws = 0
    for node in graph.nodes:
        draws += node.op.startswith("Random")
        operands: Any = tuple(map(meaning, node.inputs))
        if node.op in ("Expand", "Reshape") and (shape := _shape(node.outputs[0], pins)) is not None:
            if shape == _shape(node.inputs[0], pins):  # type: ignore[arg-type]
                found[node.outputs[0]] = operands[0]
                continue
            operands = operands[0], shape
        for at, output in enumerate(node.outputs):
            key = node.op, repr(node.attributes), operands, at, draws * node.op.startswith("Random")
            found[output] = table.setdefault(key, len(table))
    return {name: meaning(value) for name, value in outputs.items()}
