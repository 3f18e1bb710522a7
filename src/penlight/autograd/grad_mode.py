"""Blocks in which gradients are, or are not, recorded."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Self

from penlight._core.grad_mode import (
    F,
    _DecoratorContextManager,
    enable_grad,
    inference_mode,
    no_grad,
    set_grad_enabled,
)

__all__ = ["enable_grad", "inference_mode", "no_grad", "set_grad_enabled", "set_multithreading_enabled"]

_multithreading = ContextVar("multithreading", default=True)


def is_multithreading_enabled() -> bool:
    """What `set_multithreading_enabled` has permitted in this thread."""
    return _multithreading.get()


class set_multithreading_enabled(_DecoratorContextManager):
    """Permits a backward pass to use other threads than its caller's. Here it never does."""

    def __init__(self, mode: bool) -> None:
        self.mode, self.prev = mode, _multithreading.get()
        _multithreading.set(mode)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _multithreading.set(self.prev)

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)

    def clone(self) -> Self:
        return type(self)(self.mode)
