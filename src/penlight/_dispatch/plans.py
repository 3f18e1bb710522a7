"""Keeps the tables of positions that composites make from sizes alone."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from penlight import _C
from penlight._core.grad_mode import inference_mode

T = TypeVar("T")
_LONGEST_KEPT_PLAN = 8192


def remembered(plan: Callable[..., T]) -> Callable[..., T]:
    """Keeps the latest short results of a function that makes tensors of positions from two lengths."""

    @lru_cache(maxsize=64)
    def kept(*args: Any) -> T:
        with inference_mode(False):  # a later call may save them for its gradient
            return plan(*args)

    def recall(old: int, new: int, *args: Any) -> T:
        # A mode, such as the exporter's, must see the ops, and may give tensors that last only for a while.
        keeps = not _C.has_modes() and old + new <= _LONGEST_KEPT_PLAN
        return (kept if keeps else plan)(old, new, *args)

    return recall
