"""The symbols for the dynamic sizes of a graph's inputs."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from penlight._graph.guards import Guards, Origin
from penlight._graph.node import Node
from penlight._graph.symbols import Atom, Symbol, SymBool, leaf


class ContradictedAxis(ValueError, RuntimeError):
    """PyTorch raises one for ONNX, and the other for `export`."""


@dataclass(frozen=True)
class Axis:
    """A dynamic size: `scale * name + offset`, where `name` lies from `min` to `max`.

    Axes with one name are tied. `kind` says what happens if the program fixes it; see `Origin`.
    """

    name: str
    kind: Literal["declared", "auto", "free"] = "free"
    min: int = 0
    max: float = math.inf
    scale: int = 1
    offset: int = 0


@dataclass(frozen=True)
class DynamicInt:
    """An argument that is a number, and is to be an input of the graph."""

    value: int
    axis: Axis


class Sizes:
    """The symbols of one run. `conditions` are what the graph takes for granted of its inputs."""

    def __init__(self, guards: Guards) -> None:
        self._guards = guards
        self.roots: dict[str, Any] = {}
        self.conditions: list[SymBool] = []

    def _require(self, left: Any, relation: str, right: Any) -> None:
        self.conditions.append(SymBool(relation, (left, right), True))

    def size(self, node: Node, dim: int | None, actual: int, axis: Axis) -> Any:
        """For a dimension of an input, or with None for the input itself."""
        op, source = ("Node", (node,)) if dim is None else ("Shape", (node, dim))
        (root, rest), known = divmod(actual - axis.offset, axis.scale), self.roots.get(axis.name)
        if rest or not axis.min <= root <= axis.max or (known is not None and known.hint != root):
            size = f"{axis.scale}*" * (axis.scale != 1) + axis.name + f" + {axis.offset}" * bool(axis.offset)
            raise ContradictedAxis(
                f"axis {dim} of {node.target} has the size {actual}, which contradicts {size}, "
                + f"where {axis.name} "
                + (f"is from {axis.min} to {axis.max}" if known is None else f"is {known.hint}")
            )
        origin = Origin(axis.kind, axis.name, self._guards)
        limits = (0, math.inf)
        whole = Atom(
            f"{node.target}.size({dim})", op, source, actual, [limits] * 2, frozenset([origin])
        ).symbol()
        is_derived = (axis.scale, axis.offset) != (1, 0)
        if known is not None:
            self._require(whole, "==", known * axis.scale + axis.offset)
            return known * axis.scale + axis.offset
        if is_derived:
            op, source = "FloorDiv", (whole - axis.offset, axis.scale)
        # PyTorch does not enforce a least size of 1 or 2, so the graph checks that where it relies on it.
        sure, assumed = axis.min if axis.min > 2 else 0, max(axis.min, min(root, 1))
        symbol: Symbol = leaf(origin, op, source, root, (sure, axis.max), assumed)
        self.roots[axis.name] = symbol
        if axis.scale != 1:
            self._require(whole, "==", symbol * axis.scale + axis.offset)
        if sure or axis.offset > 0:
            self._require(symbol, ">=", sure)
        if axis.max < math.inf:
            self._require(symbol, "<=", axis.max)
        return symbol * axis.scale + axis.offset
