"""Replaces a file's content all at once or not at all."""

from __future__ import annotations

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from penlight._platform import files
from penlight.serialization._in_place import draft_of, overwrite

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


def _remove(draft: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(draft)


@contextlib.contextmanager
def _filling(path: str) -> Iterator[BinaryIO]:
    """Writes to the file itself, and leaves it empty if the block fails."""
    try:
        with files.opened(path, "wb") as stream:
            yield stream
            stream.flush()
            files.sync(stream.fileno())
    except BaseException:
        with contextlib.suppress(OSError):
            os.truncate(path, 0)
        raise


def _commit(draft: str, path: str, in_place: bool, has_name: bool) -> None:
    """Gives the file the draft's content. Only a file that is rewritten in place keeps handles and locks."""
    target = os.path.realpath(path)
    if in_place:
        files.sync_folder(os.path.dirname(draft))
        try:
            if overwrite(path, draft):
                _remove(draft)
                return
        except BaseException as error:
            # The draft takes the name if the old content is gone, or if no copy could ever be safe here.
            has_no_locks = getattr(error, "errno", None) in _NO_LOCKS
            if not has_name or not (has_no_locks or draft_of(path) == draft):
                raise
            os.replace(draft, target)
            if isinstance(error, OSError):
                return
            raise
    if not has_name:
        raise OSError(errno.EBUSY, "it has no name, and tensors are mapped from it")
    try:
        files.replace(draft, target)
    except OSError as error:
        if in_place or not files.refuses_rename(error, target):
            raise
        _commit(draft, path, True, has_name)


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
    if old is not None and old.st_size == 0:  # nor has an empty file
        with _filling(path) as placeholder:
            yield placeholder
        return
    if old is not None and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    if not os.path.basename(path):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    target = os.path.realpath(path)
    has_name = old is None or os.path.exists(target)  # /proc/self/fd/N may lead to none
    folder = os.path.dirname(target) if has_name else tempfile.gettempdir()
    draft = None
    try:
        with (
            files.new_draft(folder, 0o666 if old is None else 0o600) as (descriptor, keep),
            open(descriptor, "wb", closefd=False) as stream,
        ):
            yield stream
            stream.flush()
            in_place, abandoned = not has_name, None
            with contextlib.suppress(FileNotFoundError):
                if old is not None and has_name:
                    old, abandoned = os.stat(target), draft_of(target)
                    is_alike = files.take_over_access(descriptor, target, old)
                    if old.st_nlink == 1:
                        in_place = not is_alike or files.is_held(target, old)
                    else:  # another hard link is somebody's copy of the old content
                        in_place = files.is_held(target, old) and files.detach_links(target, old)
            files.sync(descriptor)
            draft = keep()
        _commit(draft, path, in_place, has_name)
    except BaseException:
        if draft is not None and draft_of(path) != draft:
            _remove(draft)
        raise
    files.sync_folder(folder)
    if abandoned is not None:
        _remove(abandoned)
