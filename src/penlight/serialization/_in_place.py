"""Gives a file new content without making it another file, and reads a file to which that can happen.

The content is whole in a draft beside the file before the copy starts. Until the copy ends, the file begins
with a notice that names the draft, so a reader goes there, during the save or after a kill.
"""

from __future__ import annotations

import contextlib
import errno
import io
import os
import re
import shutil
from collections.abc import Callable
from typing import Any, BinaryIO, TypeVar

from penlight._platform import files
from penlight.serialization._streams import CHUNK_BYTES

Result = TypeVar("Result")

_NOTICE = b"A save to this file has not ended. Its whole content is in "
_NAMES_DRAFT = re.compile(re.escape(_NOTICE) + rb"(\.penlight-[0-9a-f]{16}\.tmp)\n")
_NOTICE_BYTES = 128
_MOST_READINGS = 20


def named_draft(head: bytes) -> str | None:
    """The draft's name, if these first bytes of a file are a notice."""
    found = _NAMES_DRAFT.match(head)
    return found[1].decode() if found else None


def draft_of(path: str) -> str | None:
    """The path of the draft that an unfinished save left for this file."""
    with contextlib.suppress(OSError), files.opened(path, buffering=0) as file:
        if name := named_draft(file.read(_NOTICE_BYTES)):
            return os.path.join(os.path.dirname(os.path.realpath(path)), name)
    return None


def _head(file: BinaryIO) -> bytes:
    head = bytearray(_NOTICE_BYTES)
    return bytes(head[: files.read_into(file.fileno(), memoryview(head), 0)])


def _write_head(file: BinaryIO, head: bytes) -> None:
    files.write_at(file.fileno(), head, 0)
    files.sync(file.fileno())


def _reserve(file: BinaryIO, nbytes: int) -> None:
    try:
        files.reserve(file.fileno(), nbytes)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise


def overwrite(path: str, draft: str) -> bool:
    """Copies `draft` into the file, unless that would change the memory of a process that maps it.

    After an error the file is as it was, or else `draft_of(path)` is `draft`.
    """
    target = os.path.realpath(path)
    with (
        files.opened(path, "r+b") as file,
        files.opened(draft) as source,
        files.alone(os.path.dirname(draft), os.fstat(file.fileno())),
    ):
        old, old_head = os.fstat(file.fileno()), _head(file)
        if not files.detach_mappings(file.fileno(), target, os.path.dirname(draft)):
            return False
        size, head = os.fstat(source.fileno()).st_size, source.read(_NOTICE_BYTES)
        may_copy = False
        try:
            _write_head(file, _NOTICE + os.path.basename(draft).encode() + b"\n")
            _reserve(file, size)
            may_copy = not files.is_mapped(file.fileno(), target)  # by a load just before the notice
        finally:
            if not may_copy:
                file.truncate(old.st_size)
                _write_head(file, old_head)
        if may_copy:
            file.seek(len(head))
            shutil.copyfileobj(source, file, CHUNK_BYTES)
            file.truncate(max(size, _NOTICE_BYTES))  # the notice stays whole
            files.sync(file.fileno())
            _write_head(file, head)
            file.truncate(size)
        return may_copy


def _version(file: BinaryIO) -> tuple[str | None, int, int]:
    name = named_draft(_head(file))
    status = os.fstat(file.fileno())
    return name, status.st_size, status.st_mtime_ns


def read_unmixed(stream: Any, read: Callable[[], Result]) -> Result:
    """As `read_whole`, for a seekable stream that the program has opened."""
    file = getattr(stream, "file", stream)  # a named temporary file wraps the real one
    is_file = isinstance(getattr(file, "raw", file), io.FileIO) and file.readable()
    if not is_file or file.tell():  # `save` to a path puts nothing after a first checkpoint
        return read()
    for _ in range(_MOST_READINGS):
        file.seek(0)
        version = _version(file)
        try:
            result = read()
            if _version(file) == version:
                return result
            del result
        except Exception:
            if _version(file) == version:
                raise
    raise RuntimeError(
        f"the file changed during each of {_MOST_READINGS} readings: something keeps writing it"
    )


def read_whole(path: str, read: Callable[[BinaryIO], Result]) -> Result:
    """What `read` makes of one save's content. It starts again if the file is written under it."""
    for _ in range(_MOST_READINGS):
        with files.opened(path) as file:
            if not file.seekable():
                return read(file)
            version = _version(file)
            try:
                draft = version[0] and os.path.join(os.path.dirname(os.path.realpath(path)), version[0])
                if draft and os.path.isfile(draft):
                    with files.opened(draft) as whole:
                        return read(whole)
                result = read(file)
                if _version(file) == version:
                    return result
                del result
            except Exception:
                if _version(file) == version:
                    raise
    raise RuntimeError(f"{path} changed during each of {_MOST_READINGS} readings: something keeps writing it")
