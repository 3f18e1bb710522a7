"""Normalising layers."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight._core.value_types import Ints
from penlight._ops.nn.normalization import standardized_as_given
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.table import definition, rule

definition("_standardized")(standardized_as_given)  # the form that runtimes recognise, and fuse


def _or_filled(g: Graph, given: Value | None, shape: Ints, value: int) -> Value:
    return g.expand(g.cast(value, g.dtype), shape) if given is None else g.cast(given, g.dtype)


@rule("_batch_norm")
def _(
    g: Graph,
    input: Value,
    mean: Value,
    variance: Value,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    eps: float,
) -> Value:
    """In training too, the statistics come as arguments."""
    weight, bias = _or_filled(g, weight, mean.shape, 1), _or_filled(g, bias, mean.shape, 0)
    return g.op("BatchNormalization", input, weight, bias, mean, variance, epsilon=float(eps))


@rule("layer_norm", declines=True)
def _(g: Graph, input: Value, shape: Ints, weight: Value | None, bias: Value | None, eps: float) -> Any:
    if g.opset < 17:
        return NotImplemented
    weight, bias = _or_filled(g, weight, shape, 1), None if bias is None else g.cast(bias, g.dtype)
    return g.op("LayerNormalization", input, weight, bias, axis=-len(shape), epsilon=float(eps))


@rule("group_norm", declines=True)
def _(g: Graph, input: Value, groups: int, weight: Value | None, bias: Value | None, eps: float) -> Any:
    if input.dtype is penlight.float64:
        return NotImplemented
    grouped = g.reshape(input, (input.shape[0], groups, math.prod(input.shape[1:]) // groups))
    neutral = _or_filled(g, None, (groups,), 1), _or_filled(g, None, (groups,), 0)
    result = g.reshape(g.op("InstanceNormalization", grouped, *neutral, epsilon=float(eps)), input.shape)
    for op, values in (("Mul", weight), ("Add", bias)):
        if values is not None:
            result = g.arithmetic(op, result, g.unsqueeze(values, *range(1, input.ndim - 1)))
    return result
