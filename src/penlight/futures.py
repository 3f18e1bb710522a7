"""Results that arrive later, such as those of asynchronous collectives."""

from __future__ import annotations

import concurrent.futures
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

__all__ = ["Future", "collect_all", "wait_all"]

T = TypeVar("T")
S = TypeVar("S")


class Future(Generic[T]):
    """A value or an exception that is set once. Callbacks run on the thread that sets it."""

    def __init__(self, *, devices: Sequence[Any] | None = None) -> None:
        if devices:
            raise ValueError(f"a Future has no accelerator streams to follow, but got devices={devices!r}")
        self._outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._hurry: Callable[[], object] = lambda: None  # lets a waiting thread do the work itself

    def done(self) -> bool:
        """Whether the value or the exception has been set."""
        return self._outcome.done()

    def wait(self) -> T:
        """Blocks until done, then returns the value or raises the exception."""
        self._hurry()
        return self._outcome.result()

    def value(self) -> T:
        """As `wait`, for a future that is known to be done."""
        if not self.done():
            raise RuntimeError("the future has no value yet; use wait()")
        return self.wait()

    def set_result(self, result: T) -> None:
        """Completes the future with a value."""
        self._require_open()
        self._outcome.set_result(result)

    def set_exception(self, result: BaseException) -> None:
        """Completes the future with an exception."""
        self._require_open()
        self._outcome.set_exception(result)

    def _require_open(self) -> None:
        if self.done():
            raise RuntimeError("the future is already complete")

    def add_done_callback(self, callback: Callable[[Future[T]], object]) -> None:
        """Has `callback(self)` called once done. What it raises is logged."""
        self._outcome.add_done_callback(lambda _: callback(self))

    def then(self, callback: Callable[[Future[T]], S]) -> Future[S]:
        """A future of what `callback(self)` gives once this one is done."""
        following: Future[S] = Future()
        following._hurry = self._hurry

        def follow(_: Future[T]) -> None:
            try:
                following.set_result(callback(self))
            except Exception as error:
                following.set_exception(error)

        self.add_done_callback(follow)
        return following


def collect_all(futures: Sequence[Future[Any]]) -> Future[list[Future[Any]]]:
    """A future of the list of these, which is done when all are. It takes their first exception."""
    parts, arrivals = list(futures), itertools.count(1)
    whole: Future[list[Future[Any]]] = Future()
    whole._hurry = lambda: [part._hurry() for part in parts]

    def arrive(_: object) -> None:
        if next(arrivals) > len(parts):
            errors = [error for part in parts if (error := part._outcome.exception()) is not None]
            whole.set_exception(errors[0]) if errors else whole.set_result(parts)

    for part in parts:
        part.add_done_callback(arrive)
    arrive(None)
    return whole


def wait_all(futures: Sequence[Future[Any]]) -> list[Any]:
    """The values of all the futures."""
    return [future.wait() for future in futures]
