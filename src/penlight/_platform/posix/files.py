"""Files on Linux and macOS."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from mmap import MAP_PRIVATE as MAP_PRIVATE
from mmap import MAP_SHARED as MAP_SHARED

from penlight._platform import IS_LINUX
from penlight._platform.drafts import draft_name
from penlight._platform.posix.access import take_over_access as take_over_access
from penlight._platform.posix.descriptors import opened as opened
from penlight._platform.posix.descriptors import sync as sync
from penlight._platform.posix.descriptors import sync_folder as sync_folder
from penlight._platform.posix.detaching import detach_links as detach_links
from penlight._platform.posix.detaching import detach_mappings as detach_mappings
from penlight._platform.posix.holders import is_held as is_held
from penlight._platform.posix.holders import is_mapped as is_mapped

_ZEROS = 1 << 20


def open_for_mapping(path: str | os.PathLike[str], shared: bool) -> int:
    """A descriptor. With `shared` it can write, and the file is made if need be."""
    return os.open(path, os.O_RDWR | os.O_CREAT if shared else os.O_RDONLY, 0o666)


def read_into(descriptor: int, memory: memoryview, position: int) -> int:
    """Leaves the descriptor's own position alone, so several threads can call it at once."""
    return os.preadv(descriptor, [memory], position)


def write_at(descriptor: int, data: bytes, position: int) -> None:
    """Leaves the descriptor's own position alone."""
    os.pwrite(descriptor, data, position)


def reserve(descriptor: int, nbytes: int) -> None:
    """Makes the file at least that long, with room on the disk for what it adds."""
    if sys.platform == "linux" and IS_LINUX:
        return os.posix_fallocate(descriptor, 0, nbytes)
    while (size := os.fstat(descriptor).st_size) < nbytes:
        os.pwrite(descriptor, bytes(min(nbytes - size, _ZEROS)), size)


@contextlib.contextmanager
def locked(descriptor: int) -> Iterator[None]:
    """Keeps others who lock the file waiting."""
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile


@contextlib.contextmanager
def alone(folder: str, status: os.stat_result) -> Iterator[None]:
    """Keeps other saves to the file waiting. A lock on the file itself is the user's to take."""
    name = os.path.join(folder, f".penlight-{status.st_ino}.lock")
    while True:
        with contextlib.ExitStack() as stack:
            lock = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            stack.callback(os.close, lock)
            try:
                stack.enter_context(locked(lock))
            except OSError:
                os.unlink(name)
                raise
            if os.fstat(lock).st_nlink:  # or else the save before this one has removed it
                stack.callback(os.unlink, name)
                yield
                return


def _link(descriptor: int, name: str) -> None:
    table = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), name, src_dir_fd=table, follow_symlinks=True)
    finally:
        os.close(table)


def _is_named(descriptor: int, name: str) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.lstat(name))
    return False


def _takes_lock(descriptor: int, name: str) -> bool:
    with contextlib.suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return _is_named(descriptor, name)
    return False


def _open_part(folder: str, mode: int) -> tuple[int, str]:
    """A locked file with one of a few names, so that the next save finds what a killed one left, unlocked.

    The names are this machine's own, since its locks may not reach another. Linux comes here mostly on a
    cluster's file system, where containers can share a host name, so there the name is random.
    """
    owner = os.urandom(8) if IS_LINUX else f"{os.uname().nodename} {os.geteuid()}".encode(errors="replace")
    machine, number = zlib.crc32(owner), 0
    while True:
        name = os.path.join(folder, f".penlight-{machine:08x}-{number}.part")
        with contextlib.suppress(OSError), open(os.open(name, os.O_RDWR | os.O_NOFOLLOW), "rb", 0) as left:
            if _takes_lock(left.fileno(), name):
                os.unlink(name)
        with contextlib.suppress(FileExistsError):
            descriptor, is_ours = os.open(name, os.O_CREAT | os.O_EXCL | os.O_RDWR, mode), True
            with contextlib.suppress(OSError):  # with no locks, nobody takes it for abandoned either
                is_ours = _takes_lock(descriptor, name)
            if is_ours:
                return descriptor, name
            os.close(descriptor)
        number += 1


@contextlib.contextmanager
def new_draft(folder: str, mode: int) -> Iterator[tuple[int, Callable[[], str]]]:
    """A new file, and a function that gives it a name to keep. If possible it has none before."""

    def keep() -> str:
        name = draft_name(folder)
        if part is None:
            _link(descriptor, name)
        elif _is_named(descriptor, part):
            os.rename(part, name)
        else:
            raise FileNotFoundError(errno.ENOENT, "its draft was removed", part)
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a child forked meanwhile
        return name

    descriptor, part = -1, None
    if IS_LINUX and hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            descriptor = os.open(folder, os.O_TMPFILE | os.O_RDWR, mode)
    if descriptor < 0:
        descriptor, part = _open_part(folder, mode)
    try:
        yield descriptor, keep
    finally:
        with contextlib.suppress(OSError):
            if part is not None and _is_named(descriptor, part):
                os.unlink(part)
        os.close(descriptor)


def replace(draft: str, path: str) -> None:
    os.replace(draft, path)


def refuses_rename(error: OSError, path: str) -> bool:
    """Whether a file that could not be renamed over may yet be rewritten."""
    return error.errno in (errno.EBUSY, errno.EPERM)  # a mount point, or another's file in a sticky folder
