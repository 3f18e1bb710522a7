"""Threads that read beside the caller.

ThreadPoolExecutor refuses work once Python is exiting, and `load` has to work then too.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any


class Helpers:
    """Starts jobs in order on up to `count` threads, or at once on the caller's if there can be none."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._threads: list[threading.Thread] = []
        self._jobs: SimpleQueue[tuple[Callable[[], Any], Future[None]] | None] = SimpleQueue()

    def submit(self, function: Callable[..., Any], *args: Any) -> Future[None]:
        if len(self._threads) < self._count:
            with contextlib.suppress(RuntimeError):
                thread = threading.Thread(target=self._serve, daemon=True)
                thread.start()
                self._threads.append(thread)
        outcome: Future[None] = Future()
        if self._threads:
            self._jobs.put((partial(function, *args), outcome))
        else:
            outcome.set_result(function(*args))
        return outcome

    def _serve(self) -> None:
        for job, outcome in iter(self._jobs.get, None):
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

    def close(self) -> None:
        """Waits for every job."""
        for _ in self._threads:
            self._jobs.put(None)
        while self._threads:
            self._threads.pop().join()
