"""The arithmetic in products, convolutions, attention and RNNs. A multiply-add counts as two operations."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

# Where the left factor stands among a product's arguments.
_LEFT_FACTOR = {"mm": 0, "bmm": 0, "matmul": 0, "mv": 0, "dot": 0, "linear": 0, "addmm": 1, "baddbmm": 1}


def flops_of(name: str, shapes: list[Any], result: Sequence[int]) -> int:
    """Zero for other ops. `shapes` are those of the arguments, and `result` is the result's."""
    name = name.removeprefix("aten::")
    if name in _LEFT_FACTOR:
        return 2 * prod(result) * prod(shapes[_LEFT_FACTOR[name]][-1:])
    if name in ("conv1d", "conv2d", "conv3d"):
        return 2 * prod(result) * prod(shapes[1][1:])
    if name.startswith("conv_transpose"):
        return 2 * prod(shapes[0]) * prod(shapes[1][1:])
    if name == "scaled_dot_product_attention":
        return 2 * prod(result[:-1]) * shapes[1][-2] * (shapes[0][-1] + result[-1])
    if name == "recurrent":  # each matrix meets each frame once
        return 2 * prod(shapes[0][:-1]) * sum(prod(shape) for shape in shapes[2] if len(shape) == 2)
    return 0
