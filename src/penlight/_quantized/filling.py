"""Lets what is being unpickled wait for its tensors' values, which the legacy format has after the pickle."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_waiting: ContextVar[list[Callable[[], object]] | None] = ContextVar("waiting", default=None)


def when_filled(finish: Callable[[], object]) -> None:
    if (waiting := _waiting.get()) is None:
        finish()
    else:
        waiting.append(finish)


@contextmanager
def filled_at_the_end() -> Iterator[None]:
    waiting: list[Callable[[], object]] = []
    token = _waiting.set(waiting)
    try:
        yield
    finally:
        _waiting.reset(token)
    for finish in waiting:
        finish()
