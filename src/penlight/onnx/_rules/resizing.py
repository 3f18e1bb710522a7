"""Interpolation and sampling at given points."""

from __future__ import annotations

import operator
from typing import Any

import penlight
from penlight._graph.shapes import scaled
from penlight._graph.symbols import Symbol, bounds, hint, same
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.table import rule

_SHIFTS = {"nearest": 0.0, "nearest-exact": 0.5}


def _listed(value: Any, rank: int) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value] * rank


def _always_changes(size: Any, factor: float) -> bool:
    """Whether the length differs from the old one at every size but 1, where there is nothing to blend."""
    return factor < 1 or max(bounds(size)[0], 2) * (factor - 1) >= 1


def _resize(g: Graph, input: Value, lengths: list[Any], factors: Any, **options: Any) -> Value:
    shape = *input.shape[:2], *lengths
    unused = g.constant(penlight.empty(0, dtype=penlight.float32)) if g.opset < 13 else None
    if factors is None:
        return g.op("Resize", input, unused, unused, g.sizes(shape), shape=shape, **options)
    scales = g.constant(penlight.tensor([1, 1, *factors], dtype=penlight.float32))
    return g.op("Resize", input, unused, scales, shape=shape, **options)


def _nearest(g: Graph, input: Value, lengths: list[Any], factors: Any, shift: float) -> Value:
    """Unless elements just repeat, rounding decides between neighbours, so the positions are spelled out."""
    sizes = input.shape[2:]
    ratios = [hint(length) // hint(size) for length, size in zip(lengths, sizes)]
    if all(same(length, size * ratio) for length, size, ratio in zip(lengths, sizes, ratios)) and factors in (
        None,
        ratios,
    ):
        return _resize(
            g,
            input,
            lengths,
            ratios,
            mode="nearest",
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )
    for dim, (size, length) in enumerate(zip(sizes, lengths), 2):
        step = size / length if factors is None else 1 / factors[dim - 2]
        places = g.arithmetic(
            "Mul", g.arithmetic("Add", g.cast(g.arange(length), penlight.float32), shift), step
        )
        input = g.op("Gather", input, g.cast(g.arithmetic("Min", places, size - 1), penlight.int64), axis=dim)
    return input


def _linear(g: Graph, input: Value, lengths: list[Any], factors: list[float]) -> Value:
    """For the factors that Resize would round, or would apply where the length stays."""
    for dim, (size, length, factor) in enumerate(zip(input.shape[2:], lengths, factors), 2):
        stays = g.op("Equal", g.number(size), g.number(length))
        step = g.op("Where", stays, *(g.cast(each, penlight.float32) for each in (1, 1 / factor)))
        centres = g.op("Mul", g.arithmetic("Add", g.cast(g.arange(length), penlight.float32), 0.5), step)
        centres = g.op("Relu", g.arithmetic("Sub", centres, 0.5))
        below = g.op("Floor", centres)
        first, second = (
            g.op("Gather", input, g.cast(g.arithmetic("Min", places, size - 1), penlight.int64), axis=dim)
            for places in (below, g.arithmetic("Add", below, 1))
        )
        shares = g.unsqueeze(g.op("Sub", centres, below), *range(1, input.ndim - dim))
        input = g.op("Add", first, g.arithmetic("Mul", g.op("Sub", second, first), shares))
    return input


@rule("functional.interpolate", declines=True)
def _(
    g: Graph,
    input: Value,
    size: Any,
    scale: Any,
    mode: str,
    align_corners: Any,
    recompute: Any,
    antialias: bool,
) -> Any:
    sizes, rank = input.shape[2:], input.ndim - 2
    if any(isinstance(each, Value) for each in _listed(size, 1) + _listed(scale, 1)):
        return NotImplemented
    factors = None if scale is None else _listed(scale, rank)
    if factors is None:
        lengths = [each if isinstance(each, Symbol) else operator.index(each) for each in _listed(size, rank)]
    else:
        lengths = list(map(scaled, sizes, factors))
    if recompute or align_corners:
        factors = None
    if mode in _SHIFTS:
        return _nearest(g, input, lengths, factors, _SHIFTS[mode])
    if (
        mode in ("area", "lanczos")
        or not input.dtype.is_floating_point
        or (antialias and (g.opset < 18 or align_corners))
    ):
        return NotImplemented
    if factors is not None:
        factors = [float(factor) for factor in factors]
        is_exact = penlight.tensor(factors, dtype=penlight.float32).tolist() == factors
        changes = (factor == 1 or _always_changes(size, factor) for size, factor in zip(sizes, factors))
        if not (is_exact and all(changes)):
            return NotImplemented if mode == "bicubic" or antialias else _linear(g, input, lengths, factors)
    options: dict[str, Any] = {
        "mode": "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if mode == "bicubic":
        options |= {"mode": "cubic", "cubic_coeff_a": -0.5 if antialias else -0.75}
    if antialias:
        options |= {"antialias": 1, "exclude_outside": 1}
    return _resize(g, input, lengths, factors, **options)


@rule("functional.grid_sample", declines=True)
def _(g: Graph, input: Value, grid: Value, mode: str, padding_mode: str, align_corners: bool | None) -> Any:
    if g.opset < (16 if input.ndim == 4 else 20) or mode == "bicubic":  # ONNX pads cubic taps in another way
        return NotImplemented
    mode = "linear" if mode == "bilinear" and g.opset >= 20 else mode
    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": int(bool(align_corners))}
    return g.op("GridSample", input, grid, shape=(*input.shape[:2], *grid.shape[1:-1]), **options)
