"""Who else is using a file that is about to be saved over. Only Linux tells of other processes."""

from __future__ import annotations

import contextlib
import fcntl
import os
import signal

from penlight import _C
from penlight._platform import IS_LINUX
from penlight._platform.posix.descriptors import OWN_DESCRIPTORS, lines_of, opened


def _numbers_in(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(folder) if name.isdigit()]
    except OSError:
        return []


def _is_unused(path: str) -> bool:
    """A quick answer for the usual case: a write lease is granted only on a file that nobody has open."""
    try:
        with opened(path, buffering=0) as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal for a broken lease would kill
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return False
    return True


def _is_open_here(status: os.stat_result) -> bool:
    for descriptor in _numbers_in("/proc/self/fd" if IS_LINUX else "/dev/fd"):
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


def is_open_by_name(paths: list[str]) -> bool:
    """Whether any process has opened a file through one of these names."""
    for process in _numbers_in("/proc") if IS_LINUX else ():
        for descriptor in _numbers_in(f"/proc/{process}/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/{process}/fd/{descriptor}") in paths:
                    return True
    return False


def is_held(path: str, status: os.stat_result) -> bool:
    """Whether the file is locked, open in this process, or open for writing in another.

    Another process that only reads it, such as a backup, is best left with the whole old file.
    """
    if not IS_LINUX:
        return _is_open_here(status)
    return not _is_unused(path) and (
        _is_open_here(status)
        or any(f":{status.st_ino} " in lock for lock in lines_of("/proc/locks"))
        or any(_is_open_for_writing(pid, path) for pid in _numbers_in("/proc") if pid != os.getpid())
    )


def regions_of(process: int, path: str, status: os.stat_result) -> list[str]:
    """The lines of a process's memory map that show the file."""
    identity = f" {os.major(status.st_dev):02x}:{os.minor(status.st_dev):02x} {status.st_ino} "
    return [
        region
        for region in lines_of(f"/proc/{process}/maps")
        if identity in region or region.endswith(f" {path}")  # some file systems show another device here
    ]


def mappers_of(path: str, status: os.stat_result) -> list[int]:
    """The processes that have the file's pages for their memory, as a tensor loaded with `mmap=True` does."""
    return [process for process in _numbers_in("/proc") if regions_of(process, path, status)]


def is_mapped(descriptor: int, path: str) -> bool:
    """Whether a write to the open file would change some process's memory."""
    return bool(mappers_of(path, os.fstat(descriptor)) if IS_LINUX else _C.is_mapped(descriptor))
