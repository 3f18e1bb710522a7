"""Who else is using a file that is about to be saved over."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterator

OWN_DESCRIPTORS: set[int] = set()  # those of a `load` or `save` under way, which do not hold a file


@contextlib.contextmanager
def own(descriptor: int) -> Iterator[None]:
    OWN_DESCRIPTORS.add(descriptor)
    try:
        yield
    finally:
        OWN_DESCRIPTORS.discard(descriptor)


def _lines(path: str) -> list[str]:
    """Nothing for a process that has ended or is another user's."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split("\n")
    except OSError:
        return []


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def _is_unused(path: str) -> bool:
    """A quick answer for the usual case: a write lease is granted only on a file that nobody has open."""
    try:
        with open(path, "rb", buffering=0) as file, own(file.fileno()):
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would kill
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _is_open_here(status: os.stat_result) -> bool:
    for descriptor in _numbers_in("/proc/self/fd"):
        with contextlib.suppress(OSError):
            if descriptor not in OWN_DESCRIPTORS and os.path.samestat(os.fstat(descriptor), status):
                return True
    return False


def _is_open_for_writing(process: int, path: str) -> bool:
    for descriptor in _numbers_in(f"/proc/{process}/fd"):
        link = f"/proc/{process}/fd/{descriptor}"
        with contextlib.suppress(OSError):
            if os.readlink(link) == path and os.lstat(link).st_mode & 0o200:  # the link shows how it is open
                return True
    return False


def is_held(path: str, status: os.stat_result) -> bool:
    """Whether the file is locked, open in this process, or open for writing in another.

    Another process that only reads it, such as a backup, is best left with the whole old file.
    """
    return not _is_unused(path) and (
        _is_open_here(status)
        or any(f":{status.st_ino} " in lock for lock in _lines("/proc/locks"))
        or any(_is_open_for_writing(pid, path) for pid in _numbers_in("/proc") if pid != os.getpid())
    )


def is_mapped(path: str, status: os.stat_result) -> bool:
    """Whether a process has the file's pages for its memory, as a tensor loaded with `mmap=True` does."""
    identity = f" {os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x} {status.st_ino} "
    return any(
        identity in region or region.endswith(f" {path}")  # some file systems show another device here
        for process in _numbers_in("/proc")
        for region in _lines(f"/proc/{process}/maps")
    )
