"""A handle of shared memory is a descriptor here."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

close = os.close


def of_file(descriptor: int, nbytes: int) -> int:
    """A handle of a file that is open for writing and has that many bytes."""
    return os.dup(descriptor)


def share_of_limit(handle: int) -> float:
    """How much of the limit on handles is used, judged by a new one, which is the lowest free."""
    return handle / os.sysconf("SC_OPEN_MAX")


def _parcels() -> Any:
    from penlight._platform.posix import parcels  # it needs modules that `import penlight` does not

    return parcels


def deposit(key: bytes, handle: int, pipe: int | None, is_queue: bool) -> tuple[Any, ...]:
    """Leaves a copy of the handle for one `claim`, which this process need not live to see.

    The result is that call's arguments. `pipe` is to carry them, and a copy may go once nobody can read that.
    """
    return _parcels().deposit(key, handle, pipe, is_queue)


def claim(*receipt: Any) -> int | None:
    """The handle that `deposit` left, for the caller to close. None if it is gone."""
    return _parcels().claim(*receipt)


def park(key: bytes, handle: int) -> Callable[[], int | None] | None:
    """A way to get the handle anew while its memory is mapped, so that it can be closed, if there is one."""
    return _parcels().park(key, handle)
