"""The weighted sums of slices that `interpolate` comes down to where ONNX's Resize would differ."""

from __future__ import annotations

from typing import Any

from penlight import Tensor
from penlight.onnx._rules.table import definition


@definition("_blend")
def _(input: Tensor, dim: int, positions: Tensor, weights: Tensor, reach: int, back: bool) -> Any:
    if back:
        return NotImplemented
    shape = (-1, *[1] * (input.ndim - dim - 1))
    terms = (input.index_select(dim, at) * weight.view(shape) for at, weight in zip(positions, weights))
    return sum(terms, next(terms))
