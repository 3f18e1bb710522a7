"""Factories. With fixed sizes they make constants, and come here only if they draw random numbers."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.value_types import Ints
from penlight._graph.symbols import maximum
from penlight.onnx._graph import CODES, Graph, Value
from penlight.onnx._rules.table import definition, rule


@rule("full _full")
def _full(g: Graph, size: Ints, value: Any, *options: Any) -> Value:
    return g.expand(g.cast(value, g.dtype), size)


def _like(make: Any, input: Tensor, *values: Any, dtype: Any, device: Any, **options: Any) -> Tensor:
    return make(input.shape, *values, dtype=dtype or input.dtype, device=device or input.device)


def _new(make: Any, input: Tensor, *arguments: Any, dtype: Any, device: Any, **options: Any) -> Tensor:
    return make(*arguments, dtype=dtype or input.dtype, device=device or input.device)


for _name, _value in {"zeros": 0, "ones": 1}.items():
    rule(_name)(lambda g, size, *options, value=_value: _full(g, size, value))
for _name in ("zeros", "empty", "ones", "full", "rand", "randn"):
    definition(f"{_name}_like")(
        partial(_like, penlight.zeros if _name == "empty" else getattr(penlight, _name))
    )
for _name in ("zeros", "empty", "ones", "full", "tensor"):
    definition(f"new_{_name}")(
        partial(_new, penlight.zeros if _name == "empty" else getattr(penlight, _name))
    )


@definition("new")
def _(input: Tensor, *args: Any, **options: Any) -> Any:
    sizes = args[0] if len(args) == 1 and isinstance(args[0], penlight.Size) else args
    return input.new_zeros(sizes) if args and all(isinstance(size, int) for size in sizes) else NotImplemented


rule("scalar_tensor")(lambda g, value, *options: g.cast(value, g.dtype))


@definition("empty")
def _(size: Ints, *, dtype: Any, device: Any, **options: Any) -> Tensor:
    """A file must not hold what happened to be in memory."""
    return penlight.zeros(size, dtype=dtype, device=device)


@rule("arange")
def _(g: Graph, start: Any, end: Any, step: Any, *options: Any) -> Value:
    start, end = (0, start) if end is None else (0 if start is None else start, end)
    if all(isinstance(each, int) for each in (start, end, step)):
        return g.op("Range", *(g.number(each) for each in (start, end, step)), shape=(None,))
    steps = g.cast(g.arange(math.ceil((end - start) / step)), penlight.float64)
    return g.arithmetic("Add", g.arithmetic("Mul", steps, step), start)


@rule("linspace")
def _(g: Graph, start: Any, end: Any, steps: Any, *options: Any) -> Value:
    first, last = g.cast(start, penlight.float64), g.cast(end, penlight.float64)
    shares = g.arithmetic("Div", g.cast(g.arange(steps), penlight.float64), maximum(steps - 1, 1))
    return g.op("Add", first, g.op("Mul", g.op("Sub", last, first), shares))


@rule("eye")
def _(g: Graph, rows: Any, columns: Any, *options: Any) -> Value:
    return g.op("Equal", g.unsqueeze(g.arange(rows), 1), g.arange(rows if columns is None else columns))


def _draw(op: str, g: Graph, size: Ints, *options: Any) -> Value:
    type = penlight.float64 if g.dtype is penlight.float64 else penlight.float32
    return g.op(op, g.expand(g.cast(0, type), size), dtype=CODES[type])


rule("rand")(partial(_draw, "RandomUniformLike"))
rule("randn")(partial(_draw, "RandomNormalLike"))


@definition("dropout")
def _(input: Tensor, p: float, train: bool) -> Tensor:
    if not train or p == 0:
        return input
    return input * 0 if p == 1 else input * (penlight.rand(input.shape, device=input.device) >= p) / (1 - p)
