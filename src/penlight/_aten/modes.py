"""The `__torch_dispatch__` protocol: the stack of modes, and the order in which watchers are asked."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

from penlight import _C
from penlight._core.pytree import tree_leaves
from penlight._dispatch.overrides import DisableTorchFunctionSubclass, without_modes


class _Thread(threading.local):
    stack: tuple[TorchDispatchMode, ...] = ()
    entered = 0  # also counts the modes that are off the stack while they handle an op


thread = _Thread()


def _set_stack(stack: tuple[TorchDispatchMode, ...]) -> None:
    thread.stack = stack
    _C.set_dispatch_modes(bool(stack))


@contextmanager
def with_stack(stack: tuple[TorchDispatchMode, ...]) -> Iterator[list[TorchDispatchMode]]:
    before = thread.stack
    _set_stack(stack)
    try:
        yield list(before)
    finally:
        _set_stack(before)


class TorchDispatchMode:
    """While it is entered, its `__torch_dispatch__` gets each op on this thread, backward ones too."""

    def __init__(self) -> None:
        pass

    def __torch_dispatch__(self, func: Any, types: Sequence[type], args: Any = (), kwargs: Any = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_dispatch__")

    def __enter__(self) -> Self:
        _set_stack((*thread.stack, self))
        thread.entered += 1
        return self

    def __exit__(self, *exception: object) -> None:
        _set_stack(thread.stack[:-1])
        thread.entered -= 1


@contextmanager
def no_dispatch() -> Iterator[None]:
    """A block in which no mode is asked, and subclasses count as plain tensors."""
    before = _C.set_subclass_dispatch(False)
    try:
        with with_stack(()):
            yield
    finally:
        _C.set_subclass_dispatch(before)


def watching_types(args: Any, kwargs: Any) -> tuple[type, ...]:
    """The classes with a `__torch_dispatch__`: from the left, but a subclass before its bases."""
    found: list[type] = []
    for kind in (type(leaf) for leaf in tree_leaves((args, kwargs)) if _C.dispatches(leaf)):
        if kind not in found:
            bases = (at for at, other in enumerate(found) if issubclass(kind, other))
            found.insert(next(bases, len(found)), kind)
    return tuple(found)


def offer(func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Gives a call to the innermost mode, then to each subclass, until one takes it."""
    types, stack = watching_types(args, kwargs), thread.stack
    if not (types or stack):
        return func(*args, **kwargs)
    rules: dict[type, Callable[..., Any]] = getattr(func, "dispatch_rules", {})

    def ask(watcher: Any, kind: type) -> Any:
        if kind in rules:
            return rules[kind](watcher, func, types, args, kwargs)
        return watcher.__torch_dispatch__(func, types, args, kwargs)

    recording = _C.set_grad_enabled(False)
    try:
        with without_modes(), DisableTorchFunctionSubclass():
            if stack:
                with with_stack(stack[:-1]):
                    if (result := ask(stack[-1], type(stack[-1]))) is not NotImplemented:
                        return result
            for kind in types:
                if (result := ask(kind, kind)) is not NotImplemented:
                    return result
    finally:
        _C.set_grad_enabled(recording)
    raise TypeError(f"{func} was declined by the __torch_dispatch__ of each of {[*stack[-1:], *types]}")
