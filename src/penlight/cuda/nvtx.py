"""Names for stretches of a program, which NVIDIA's profilers show."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from penlight._names import discovery as _discovery
from penlight.cuda._device import runtime


def _library() -> Any:
    runtime()
    return import_module("cupy.cuda.nvtx")


def mark(msg: str) -> None:
    """Names this moment."""
    _library().Mark(msg)


def range_push(msg: str) -> None:
    """Opens a stretch inside the current one."""
    _library().RangePush(msg)


def range_pop() -> None:
    """Closes the current stretch."""
    _library().RangePop()


@contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A stretch for a block or a function. The arguments are formatted into its name."""
    range_push(msg.format(*args, **kwargs))
    try:
        yield
    finally:
        range_pop()


_discovery.explain_gaps(__name__)
