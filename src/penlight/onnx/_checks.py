"""Makes a graph fail at the sizes for which the model would have taken another path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce

import penlight
from penlight._graph.guards import Guard
from penlight._graph.scope import failure_text
from penlight._graph.symbols import Symbol
from penlight.onnx._graph import END, Graph, Value


def check(g: Graph, guard: Guard) -> Value:
    """A zero. ONNX has no assertion, but a Gather out of range is an error, which names its node."""
    zero = g.op("Gather", g.sizes([0]), g.cast(guard.condition.negated(), penlight.int64))
    zero.name = g.fresh_name(failure_text(guard))
    return zero


def admitted(g: Graph, input: Value, checks: Sequence[Value]) -> Value:
    """An input that waits for the checks, so that they fail before any op that the wrong sizes break."""
    dynamic = [at for at, size in enumerate(input.shape) if isinstance(size, Symbol)]
    if not (checks and dynamic):
        return input
    start = g.unsqueeze(reduce(partial(g.op, "Add"), checks), 0)
    return g.op("Slice", input, start, g.sizes([END]), g.sizes(dynamic[:1]), shape=input.shape)


def checked(g: Graph, outputs: Sequence[Value], checks: Sequence[Value]) -> list[Value]:
    """The outputs, each made to depend on the checks so that no runtime drops them."""
    if not checks:
        return list(outputs)
    zero, options = reduce(partial(g.op, "Add"), checks), {"allowzero": 1 if g.opset >= 14 else None}
    return [
        g.op("Reshape", value, g.op("Add", g.op("Shape", value), zero), shape=value.shape, **options)
        for value in outputs
    ]
