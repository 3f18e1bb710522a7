"""Holds NumPy's BLAS to one thread while a portable kernel uses it, since its bits follow the count."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from penlight._platform import at_fork

_LIBRARIES = ThreadpoolController().select(user_api="blas").lib_controllers


class _Users:
    """The count is the process's, so the first kernel to start lowers it and the last to end restores it."""

    def __init__(self) -> None:
        self.lock, self.count = threading.RLock(), 0
        self.lowered: list[tuple[Any, int]] = []


_users = _Users()
at_fork(after_in_child=_users.__init__)  # type: ignore[misc]


@contextmanager
def on_one_thread(block: AbstractContextManager[Any]) -> Iterator[None]:
    with _users.lock:
        _users.count += 1
    try:
        with _users.lock:
            for library in _LIBRARIES:
                if (threads := library.num_threads) > 1:
                    _users.lowered.append((library, threads))
                    library.set_num_threads(1)
        with block:
            yield
    finally:
        with _users.lock:
            _users.count -= 1
            while _users.lowered and _users.count <= 0:
                library, threads = _users.lowered.pop()
                library.set_num_threads(threads)
