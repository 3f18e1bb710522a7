"""Runs an op's rule, and holds what it gives to the op's result for the example."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import penlight
from penlight import Tensor
from penlight.onnx._arguments import leaves, tensors
from penlight.onnx._graph import Graph, Unsupported, Value
from penlight.onnx._guards import Guards, Origin
from penlight.onnx._symbols import Atom, Symbol, at_least, hint, origins_of


def widened(graph: Graph, value: Value) -> Value:
    """Few runtimes have kernels for bfloat16, and penlight too computes it in float32."""
    return graph.cast(value, penlight.float32) if value.dtype is penlight.bfloat16 else value


@dataclass
class Lowering:
    """One call of an op. `symbols` are those in its arguments and their shapes."""

    graph: Graph
    guards: Guards
    rule: Callable[..., Any]
    expected: Any
    symbols: Sequence[Symbol]

    def run(self, operands: Sequence[Any], dtypes: Sequence[penlight.dtype]) -> list[Value] | None:
        """A value of the given type for each tensor of the result, or None if the rule declines."""
        graph = self.graph
        graph.result, graph.sized_by_data = self.expected, False
        graph.dtype = penlight.float32 if dtypes[0] is penlight.bfloat16 else dtypes[0]
        found = self.rule(graph, *operands)
        if found is NotImplemented:
            return None
        values = [graph.cast(value, dtype) for value, dtype in zip(leaves(found), dtypes, strict=True)]
        for value, real in zip(values, tensors(self.expected)):
            self._settle_shape(value, real)
        return values

    def view(self, others: Sequence[Any], parent: Value) -> Value:
        """For a view op: the same view of any value that has its first argument's shape."""
        values = self.run([widened(self.graph, parent), *others], [parent.dtype])
        assert values is not None, "the rule of a view never declines"
        return values[0]

    def _settle_shape(self, value: Value, real: Tensor) -> None:
        """Names the sizes that the rule left open."""
        origins, by_data = origins_of(*self.symbols), self.graph.sized_by_data
        if by_data:
            origins |= {Origin("data", "", self.guards)}
        never_empty = not by_data and real.numel() > 0 and all(at_least(each, 1) for each in self.symbols)
        shape = list(value.shape)
        for dim, (size, actual) in enumerate(zip(shape, real.shape)):
            if size is None and origins:
                limits = int(never_empty), math.inf
                shape[dim] = Atom(
                    self.graph.size_name(), "Shape", (value, dim), actual, limits, origins
                ).symbol()
            elif size is None:
                shape[dim] = actual
        if (found := tuple(map(hint, shape))) != real.shape:
            raise Unsupported(f"ONNX would give the shape {found}, not {tuple(real.shape)}")
        value.shape = tuple(shape)
