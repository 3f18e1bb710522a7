"""The same tensor values, placed differently in memory."""

from functools import partial

import numpy as np
from numpy.lib.stride_tricks import as_strided

from .neutral import Node


def _elements(node: Node) -> np.ndarray:
    buffer = node["buffer"]
    return as_strided(buffer[node["offset"] :], node["shape"], [s * buffer.itemsize for s in node["strides"]])


def _place(node: Node, permute: bool = False, step: int = 1, offset: int = 0) -> Node:
    """Copy the elements into a buffer of junk. A step above 1 also pads every dimension."""
    shape, dtype = node["shape"], node["buffer"].dtype
    strides, span = [0] * len(shape), step
    for dim in range(len(shape)) if permute else reversed(range(len(shape))):
        strides[dim] = span
        span = span * max(shape[dim], 1) + step - 1
    junk = {"f": [np.nan], "c": [complex(np.nan, np.nan)], "b": [True, False, True]}.get(dtype.kind, [101])
    buffer = np.resize(np.array([0x7FC0] if node["dtype"] == "bfloat16" else junk, dtype), span + 2 * offset)
    placed = {**node, "buffer": buffer, "strides": tuple(strides), "offset": offset}
    _elements(placed)[...] = _elements(node)
    return placed


LAYOUTS = {
    "permuted": partial(_place, permute=True),
    "gaps": partial(_place, step=2),
    "offset": partial(_place, offset=3),
}
