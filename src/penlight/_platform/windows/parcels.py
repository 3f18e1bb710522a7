"""Leaves handles in the sender's parent process, from which the receiver takes them.

Beside each lies an event, which only the first claim finds set. A second would otherwise take whatever has
been given the handle's number since. The parent may run none of this, so a ledger in shared memory lists what
it holds, and whoever sends or receives next frees what nobody can read any more.
"""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import functools
import mmap
import multiprocessing
import os
import struct
import time
from collections.abc import Iterator

from penlight._platform.windows import kernel
from penlight._platform.windows.handles import close, closing, copy_into, take_from

_HEADER = struct.Struct("qd")  # how many entries there are, and when they were last swept
_ENTRY = struct.Struct("16sqqd96s")  # ticket, event, handle, when its pipe was found closed, and the pipe
_MOST_ENTRIES = 8192
_SECONDS_BETWEEN_SWEEPS = 1.0
_SECONDS_OF_GRACE = 5.0  # a reader may close its pipe and only then unpickle what it read
_FILE_NAME_INFO, _NO_SUCH_FILE = 2, 2


def _event_name(ticket: bytes) -> str:
    return f"penlight-{ticket.hex()}"


def _name_of(pipe: int) -> bytes:
    """Empty for what is no pipe."""
    answer = ctypes.create_string_buffer(4 + 2 * 96)
    with contextlib.suppress(OSError, UnicodeError):
        kernel.describe_file(pipe, _FILE_NAME_INFO, answer, len(answer))
        name = answer.raw[4:].decode("utf-16-le").rstrip("\0").encode("ascii")
        return name if name.startswith(b"\\pyc-") else b""
    return b""


def _is_closed(pipe: bytes) -> bool:
    try:
        _winapi.WaitNamedPipe("\\\\.\\pipe" + pipe.rstrip(b"\0").decode(), 1)
    except OSError as error:
        return error.winerror == _NO_SUCH_FILE
    return False


def _is_due(ticket: bytes) -> bool:
    try:
        close(kernel.open_event(_winapi.SYNCHRONIZE, False, _event_name(ticket)))
    except OSError:
        return False
    return True


@functools.cache
def _ledger_of(holder: int) -> mmap.mmap:
    name = f"penlight-ledger-{holder}"
    ledger = mmap.mmap(-1, _HEADER.size + _MOST_ENTRIES * _ENTRY.size, name)
    if not _HEADER.unpack_from(ledger)[1]:  # it is new, and has to last as long as what it lists
        with closing(_winapi.OpenFileMapping(_winapi.FILE_MAP_READ, False, name)) as section:
            copy_into(holder, section)
    return ledger


@contextlib.contextmanager
def _swept_ledger(holder: int) -> Iterator[mmap.mmap]:
    with kernel.holding(f"penlight-ledger-lock-{holder}"):
        ledger, now = _ledger_of(holder), time.monotonic()
        count, swept = _HEADER.unpack_from(ledger)
        if now - swept >= _SECONDS_BETWEEN_SWEEPS:
            kept, is_closed = [], functools.cache(_is_closed)
            for entry in _ENTRY.iter_unpack(ledger[_HEADER.size : _HEADER.size + count * _ENTRY.size]):
                ticket, event, handle, closed_at, pipe = entry
                if closed_at and now - closed_at > _SECONDS_OF_GRACE:
                    if (unread := _take(ticket, holder, event, handle)) is not None:
                        close(unread)
                elif _is_due(ticket):
                    kept.append(_ENTRY.pack(ticket, event, handle, closed_at or now * is_closed(pipe), pipe))
            ledger[: _HEADER.size + len(kept) * _ENTRY.size] = _HEADER.pack(len(kept), now) + b"".join(kept)
        yield ledger


def _take(ticket: bytes, holder: int, held_event: int, handle: int) -> int | None:
    with (
        contextlib.suppress(OSError),
        closing(kernel.open_event(_winapi.SYNCHRONIZE, False, _event_name(ticket))) as event,
    ):
        if _winapi.WaitForSingleObject(event, 0) == _winapi.WAIT_OBJECT_0:
            close(take_from(holder, held_event))
            return take_from(holder, handle)
    return None


def deposit(handle: int, pipe: int | None) -> tuple[bytes, int, int, int]:
    parent, ticket = multiprocessing.parent_process(), os.urandom(16)
    holder = parent.pid if parent and parent.pid and parent.is_alive() else os.getpid()
    with closing(kernel.create_event(None, False, True, _event_name(ticket))) as event:
        held = copy_into(holder, event), copy_into(holder, handle)
    with _swept_ledger(holder) as ledger:
        count, swept = _HEADER.unpack_from(ledger)
        if pipe is not None and count < _MOST_ENTRIES and (name := _name_of(pipe)):
            _ENTRY.pack_into(ledger, _HEADER.size + count * _ENTRY.size, ticket, *held, 0, name)
            _HEADER.pack_into(ledger, 0, count + 1, swept)
    return ticket, holder, *held


def claim(ticket: bytes, holder: int, held_event: int, handle: int) -> int | None:
    if (taken := _take(ticket, holder, held_event, handle)) is not None:
        with contextlib.suppress(OSError), _swept_ledger(holder):
            pass
    return taken
