"""Opens a checkpoint for `save` or `load` without ending the program's own locks on it.

The system drops a process's `lockf` locks on a file when the process closes any descriptor of that file. So
while there is such a lock, a descriptor is set aside for the next use instead of being closed.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import struct
from collections.abc import Iterator
from typing import Any

from penlight._platform import IS_LINUX

OWN_DESCRIPTORS: set[int] = set()  # those of a `load` or `save`, which do not hold a file

_SET_ASIDE: dict[int, tuple[int, int, int]] = {}  # for each descriptor its device, inode and flags
_FLAGS = {"rb": os.O_RDONLY, "r+b": os.O_RDWR, "wb": os.O_WRONLY}
_ANY_LOCK = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, 0, 0, 0)


def lines_of(path: str) -> list[str]:
    """Nothing for a process that has ended or is another user's."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split("\n")
    except OSError:
        return []


def _is_locked_here(descriptor: int) -> bool:
    if not IS_LINUX:  # no other system tells a process of its own locks
        return False
    try:  # a quick answer for the usual case; this query sees the process's own locks too
        if struct.unpack_from("h", fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _ANY_LOCK))[0] == fcntl.F_UNLCK:
            return False
    except (OSError, AttributeError):
        return False
    signs = (" POSIX ", f" {os.getpid()} ", f":{os.fstat(descriptor).st_ino} ")
    return any(all(sign in lock for sign in signs) for lock in lines_of("/proc/locks"))


def _close(descriptor: int) -> None:
    OWN_DESCRIPTORS.discard(descriptor)
    os.close(descriptor)


def _take(path: str, flags: int) -> int:
    if _SET_ASIDE:
        status = os.stat(path)
        for descriptor, key in list(_SET_ASIDE.items()):
            if key == (status.st_dev, status.st_ino, flags) and _SET_ASIDE.pop(descriptor, None) == key:
                os.lseek(descriptor, 0, os.SEEK_SET)
                return descriptor
    OWN_DESCRIPTORS.add(descriptor := os.open(path, flags))
    return descriptor


def _put_back(used: int, flags: int) -> None:
    """Also closes those that were set aside for a lock that has ended since."""
    status = os.fstat(used)
    others = [(each, key) for each in list(_SET_ASIDE) if (key := _SET_ASIDE.pop(each, None))]
    for descriptor, key in (*others, (used, (status.st_dev, status.st_ino, flags))):
        if _is_locked_here(descriptor):
            _SET_ASIDE[descriptor] = key
        else:
            _close(descriptor)


@contextlib.contextmanager
def opened(path: str, mode: str = "rb", buffering: int = -1) -> Iterator[Any]:
    """As `open`, for a file that exists. No mode truncates it."""
    descriptor = _take(path, _FLAGS[mode])
    try:
        with open(descriptor, mode, buffering, closefd=False) as file:
            yield file
    except IsADirectoryError as error:
        if error.filename == descriptor:
            error.filename = path
        raise
    finally:
        _put_back(descriptor, _FLAGS[mode])


def sync(descriptor: int) -> None:
    """Returns once the file is on the disk. On macOS, fsync leaves it in the drive's cache."""
    with contextlib.suppress(KeyError, OSError):
        fcntl.fcntl(descriptor, vars(fcntl)["F_FULLFSYNC"])
        return
    os.fsync(descriptor)


def sync_folder(folder: str) -> None:
    """Puts the names in a folder on the disk, if it can."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _forget() -> None:
    """A forked child has none of its parent's `lockf` locks, and must not share a position in a file."""
    while _SET_ASIDE:
        _close(_SET_ASIDE.popitem()[0])


os.register_at_fork(after_in_child=_forget)
