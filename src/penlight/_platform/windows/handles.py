"""A handle of shared memory is a section's here. A process can put one into another, or take one out."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import msvcrt
import os
from collections.abc import Iterator
from typing import Any

_HERE = _winapi.GetCurrentProcess()
_COPY = _winapi.DUPLICATE_SAME_ACCESS
_MOVE = _COPY | _winapi.DUPLICATE_CLOSE_SOURCE

close = _winapi.CloseHandle


@contextlib.contextmanager
def closing(handle: int) -> Iterator[int]:
    try:
        yield handle
    finally:
        close(handle)


def _process(pid: int) -> contextlib.AbstractContextManager[int]:
    return closing(_winapi.OpenProcess(_winapi.PROCESS_DUP_HANDLE, False, pid))


def copy_into(pid: int, handle: int) -> int:
    with _process(pid) as process:
        return _winapi.DuplicateHandle(_HERE, handle, process, 0, False, _COPY)


def take_from(pid: int, handle: int) -> int:
    with _process(pid) as process:
        return _winapi.DuplicateHandle(process, handle, _HERE, 0, False, _MOVE)


def of_file(descriptor: int, nbytes: int) -> int:
    file = msvcrt.get_osfhandle(descriptor) if nbytes else _winapi.INVALID_HANDLE_VALUE  # no section is empty
    name = f"penlight-{os.urandom(16).hex()}"
    return _winapi.CreateFileMapping(file, 0, _winapi.PAGE_READWRITE, 0, 0 if nbytes else 1, name)


def share_of_limit(handle: int) -> float:
    return 0.0


def deposit(key: bytes, handle: int, pipe: int | None, is_queue: bool) -> tuple[Any, ...]:
    from penlight._platform.windows import parcels

    return parcels.deposit(handle, pipe)


def claim(*receipt: Any) -> int | None:
    from penlight._platform.windows import parcels

    return parcels.claim(*receipt)


def park(key: bytes, handle: int) -> None:
    return None
