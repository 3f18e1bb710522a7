"""Makes a graph fail at the sizes for which the model would have taken another path."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import penlight
from penlight._graph.guards import Guard
from penlight._graph.scope import failure_text
from penlight.onnx._graph import Graph, Value


def _zero_if_true(g: Graph, guard: Guard) -> Value:
    """ONNX has no assertion, but a Gather out of range is an error, which gives the name of its node."""
    zero = g.op("Gather", g.sizes([0]), g.cast(guard.condition.negated(), penlight.int64))
    zero.name = g.fresh_name(failure_text(guard))
    return zero


def checked(g: Graph, outputs: Sequence[Value], guards: Sequence[Guard]) -> list[Value]:
    """The outputs, each made to depend on the checks so that no runtime drops them."""
    if not guards:
        return list(outputs)
    zero = reduce(lambda left, right: g.op("Add", left, right), [_zero_if_true(g, guard) for guard in guards])
    options = {"allowzero": 1 if g.opset >= 14 else None}
    return [
        g.op("Reshape", value, g.op("Add", g.op("Shape", value), zero), shape=value.shape, **options)
        for value in outputs
    ]
