"""Launches the kernels whose threads share rows."""

from __future__ import annotations

from typing import Any

from penlight._backends.cuda.launch import THREADS, ceil_div, kernel
from penlight._core.tensor import Tensor

_WARP = 32
_LONGEST_FOR_A_WARP = 1024
_MOST_THREADS = 512


def over_rows(file: str, name: str, first: Tensor, length: int, *arguments: Any) -> None:
    """The kernel gets the number of rows in `first`, their length, `first`, and the other arguments."""
    rows = first.numel() // length
    threads = (_WARP, THREADS // _WARP) if length <= _LONGEST_FOR_A_WARP else (_MOST_THREADS, 1)
    function = kernel(f"rows.cuh {file}", name, first.dtype)
    function(ceil_div(rows, threads[1]), threads, rows, length, first, *arguments)
