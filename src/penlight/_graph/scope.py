"""A graph under construction: the main one, or a branch. It turns symbols and guards into nodes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from penlight._aten.table import aten
from penlight._graph import symbols
from penlight._graph.graph import Graph
from penlight._graph.guards import Guard, Unsupported
from penlight._graph.node import Node
from penlight._graph.symbols import RELATIONS, Atom, Symbol, SymInt, atom_of

# With `aten.sym_size.int` and `aten.item.default`, these are all the targets that give a number.
NUMBER_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **RELATIONS,
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.truediv,
    "FloorDiv": operator.floordiv,
    "Mod": operator.mod,
    "Pow": operator.pow,
    "And": operator.and_,
    "Or": operator.or_,
    "Not": symbols.sym_not,
    "Min": symbols.sym_min,
    "Max": symbols.sym_max,
    "Where": symbols.sym_ite,
    "Trunc": math.trunc,
}
_ROUNDINGS: dict[str, Callable[[Any], Any]] = {
    "Floor": lambda x: math.trunc(x // 1),
    "Ceil": lambda x: -math.trunc(-x // 1),
    "Round": lambda x: math.ceil(x / 2 - 0.25) + math.floor(x / 2 + 0.25),  # halves go to the even side
}


class Scope:
    def __init__(self, parent: Scope | None = None) -> None:
        self.graph, self.parent = Graph(), parent
        self.lifted: dict[Node, Node] = {}  # the placeholder for each node of the parent that a branch uses
        self._numbers: dict[str, Any] = {}
        self._checked: set[str] = set(parent._checked if parent else ())

    def call(self, target: Any, *args: Any, value: Any = None, kwargs: Any = None) -> Node:
        name = getattr(target, "_opname", None)
        node = self.graph.call_function(target, args, kwargs, name=name)
        node.meta["val"] = value
        return node

    def local(self, node: Node) -> Node:
        """The node, or in a branch the operand that brings its value in."""
        if node.graph is self.graph:
            return node
        if self.parent is None:
            raise Unsupported("a value from within a branch of cond() is used outside it")
        outer = self.parent.local(node)
        if outer not in self.lifted:
            with self.graph.inserting_before():
                self.lifted[outer] = self.graph.placeholder(outer.name)
            self.lifted[outer].meta = dict(outer.meta)
        return self.lifted[outer]

    def number(self, value: Any) -> Any:
        """The node that computes a symbol."""
        if not isinstance(value, Symbol):
            return value
        if value.text not in self._numbers:
            self._numbers[value.text] = self._computed(value)
        return self._numbers[value.text]

    def _apply(self, op: str, value: Any, *operands: Any) -> Node:
        return self.call(NUMBER_FUNCTIONS[op], *map(self.number, operands), value=value)

    def _computed(self, value: Any) -> Any:
        formula: Atom | Any = atom_of(value) if isinstance(value, SymInt) else value
        if formula is None:
            *others, (atoms, factor) = value.terms.items()
            if others:
                last = reduce(operator.mul, (atom.symbol() for atom in atoms), factor)
                return self._apply("Add", value, value - last, last)
            rest = reduce(operator.mul, (atom.symbol() for atom in atoms[1:]), factor)
            return self._apply("Mul", value, atoms[0].symbol(), rest)
        if formula.op == "Shape":
            return self.call(
                aten.sym_size.int, self.local(formula.operands[0]), formula.operands[1], value=value
            )
        if formula.op == "Node":
            return self.local(formula.operands[0])
        if formula.op in _ROUNDINGS:
            return self.number(_ROUNDINGS[formula.op](*formula.operands))
        return self._apply(formula.op, value, *formula.operands)

    def check(self, guard: Guard) -> None:
        if guard.text not in self._checked:
            self._checked.add(guard.text)
            node = self.call(aten._assert_scalar.default, self.number(guard.condition), failure_text(guard))
            node.meta |= {"guard": guard, "stack_trace": guard.line}
            guard.nodes.append(node)


def failure_text(guard: Guard) -> str:
    return f"this graph was exported only for {'values' if guard.reads_data else 'sizes'} where {guard.text}"
