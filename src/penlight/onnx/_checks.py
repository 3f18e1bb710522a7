"""Makes a graph fail at the sizes for which the model would have taken another path."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import penlight
from penlight.onnx._graph import Graph, Value
from penlight.onnx._symbols import Real

# Each relation as ONNX's test, and whether that must hold or must not.
_TESTS = {
    "==": ("Equal", True),
    "!=": ("Equal", False),
    "<": ("Less", True),
    ">=": ("Less", False),
    ">": ("Greater", True),
    "<=": ("Greater", False),
}


def _zero_if_true(g: Graph, text: str, left: Any, relation: str, right: Any) -> Value:
    """ONNX has no assertion, but a Gather out of range is an error, which gives the name of its node."""
    op, wanted = _TESTS[relation]
    type = (
        penlight.float64 if any(isinstance(side, Real | float) for side in (left, right)) else penlight.int64
    )
    holds = g.op(op, g.cast(left, type), g.cast(right, type))
    zero = g.op("Gather", g.sizes([0]), g.cast(g.op("Not", holds) if wanted else holds, penlight.int64))
    zero.name = f"/this graph was exported only for sizes where {text}"
    return zero


def checked(g: Graph, outputs: Mapping[str, Value], conditions: Mapping[str, Any]) -> dict[str, Value]:
    """The outputs, each made to depend on the checks so that no runtime drops them."""
    zero, *others = (_zero_if_true(g, text, *parts) for text, parts in conditions.items())
    for other in others:
        zero = g.op("Add", zero, other)
    return {
        name: g.op("Reshape", value, g.op("Add", g.op("Shape", value), zero), shape=value.shape)
        for name, value in outputs.items()
    }
