"""Replaces a file all at once or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO


def _spare_name(folder: str) -> str:
    return os.path.join(folder, f".penlight-{os.urandom(8).hex()}.tmp")


def _open_draft(folder: str, mode: int) -> tuple[int, str | None]:
    """A new file and its name. Where the system allows, it has none, so that a kill leaves nothing behind."""
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), None
    name = _spare_name(folder)
    return os.open(name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, mode), name


def _give_name(descriptor: int, folder: str) -> str:
    name = _spare_name(folder)
    table = os.open("/proc/self/fd", os.O_RDONLY)
    try:
        os.link(str(descriptor), name, src_dir_fd=table, follow_symlinks=True)
    finally:
        os.close(table)
    return name


def _take_over_access(descriptor: int, old: os.stat_result) -> None:
    for owner in (old.st_uid, -1):  # only root can give a file away, but anyone may keep its group
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))


def _sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextlib.contextmanager
def _filling(path: str) -> Iterator[BinaryIO]:
    """Writes to the file itself, and leaves it empty if the block fails."""
    try:
        with open(path, "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            os.truncate(path, 0)
        raise


@contextlib.contextmanager
def replacing(path: str) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file at `path`, following symlinks, if the block succeeds."""
    try:
        old = os.stat(path)
    except FileNotFoundError:
        old = None
    if old is not None and not stat.S_ISREG(old.st_mode):  # a pipe or a device has no content to lose
        with open(path, "wb") as device:
            yield device
        return
    # Whoever holds a temporary file open would not see a new one, and /proc/self/fd/N may lead to no name.
    if old is not None and (old.st_size == 0 or not os.path.exists(os.path.realpath(path))):
        with _filling(path) as placeholder:
            yield placeholder
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    descriptor, draft = _open_draft(folder, 0o666 if old is None else 0o600)
    try:
        with open(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            if old is not None:
                _take_over_access(descriptor, old)
            os.fsync(descriptor)
            draft = draft or _give_name(descriptor, folder)
        os.replace(draft, target)
    except BaseException:
        if draft is not None:
            with contextlib.suppress(OSError):
                os.unlink(draft)
        raise
    _sync_folder(folder)
