"""Switches for whether this thread records history. Each is a context manager and a decorator."""

from __future__ import annotations

import functools
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast

from penlight import _C

F = TypeVar("F", bound=Callable[..., Any])
State = tuple[bool, bool]  # gradients, inference

_GENERATOR_FLAG = 0x20

is_grad_enabled: Callable[[], bool] = _C.is_grad_enabled
is_inference_mode_enabled: Callable[[], bool] = _C.is_inference_mode_enabled


def _restore(state: State) -> None:
    _C.set_grad_enabled(state[0])
    _C.set_inference_mode(state[1])


class _DecoratorContextManager:
    """A context manager that also decorates. Libraries derive from it, through `utils._contextlib`."""

    def __enter__(self) -> None:
        raise NotImplementedError

    def __exit__(self, *exception: object) -> None:
        raise NotImplementedError

    def clone(self) -> Self:
        """A fresh one, for one call of a decorated function."""
        return type(self)()

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self.clone():
            return function(*args, **kwargs)

    def _drive(self, generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Runs each step of a generator in the mode, and leaves the caller's alone between them."""
        resume: Callable[[Any], Any] = generator.send
        message = None
        while True:
            try:
                produced = self._call(resume, message)
            except StopIteration as stop:
                return stop.value
            try:
                resume, message = generator.send, (yield produced)
            except BaseException as error:
                resume, message = generator.throw, error

    def __call__(self, function: F) -> F:
        def plain(*args: Any, **kwargs: Any) -> Any:
            return self._call(function, *args, **kwargs)

        def stepwise(*args: Any, **kwargs: Any) -> Any:
            return (yield from self._drive(function(*args, **kwargs)))

        flags = getattr(getattr(function, "__code__", None), "co_flags", 0)
        return cast(F, functools.wraps(function)(stepwise if flags & _GENERATOR_FLAG else plain))


class _Mode(_DecoratorContextManager):
    gradients: bool
    inference: bool | None = None  # None leaves it as it is

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and callable(args[0]):  # a decorator written without parentheses
            return cls()(args[0])
        return super().__new__(cls)

    def __init__(self) -> None:
        self._outer: list[State] = []

    def _switch(self) -> State:
        inference = _C.is_inference_mode_enabled()
        wanted = inference if self.inference is None else self.inference
        _C.set_inference_mode(wanted)
        return _C.set_grad_enabled(self.gradients and not wanted), inference

    def __enter__(self) -> None:
        self._outer.append(self._switch())

    def __exit__(self, *exception: object) -> None:
        _restore(self._outer.pop())

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outer = self._switch()
        try:
            return function(*args, **kwargs)
        finally:
            _restore(outer)

    def clone(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _outer=[], _at_creation=None)
        return twin


class no_grad(_Mode):
    """Records no history."""

    gradients = False


class enable_grad(_Mode):
    """Records history, even inside `no_grad`."""

    gradients = True


class inference_mode(_Mode):
    """Records no history, and marks new tensors as unfit for autograd."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__()
        self.gradients, self.inference = not mode, bool(mode)


class set_grad_enabled(_Mode):
    """Turns recording on or off at once; as a context manager or a decorator, for that scope only."""

    def __init__(self, mode: bool) -> None:
        super().__init__()
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled takes True or False, but got {mode!r}")
        self.gradients = mode
        self._at_creation: State | None = self._switch()

    def _undo_creation(self) -> None:
        if self._at_creation is not None:
            _restore(self._at_creation)
            self._at_creation = None

    def __enter__(self) -> None:
        self._undo_creation()
        super().__enter__()

    def __call__(self, function: F) -> F:
        self._undo_creation()
        return super().__call__(function)


for _mode in (no_grad, enable_grad, inference_mode, set_grad_enabled):
    _mode.__module__ = "penlight.autograd.grad_mode"
