"""Files that are mapped so that writes stay in this process."""

from __future__ import annotations

import os
from typing import Any

from penlight import _C
from penlight._platform import IS_LINUX

# The top byte of a page's entry in /proc/self/pagemap.
_IN_MEMORY_OR_SWAP, _OF_A_FILE = 0xC0, 0x20
_ENTRY_BYTES = 8


def _has_written_pages(address: int, nbytes: int) -> bool:
    page = os.sysconf("SC_PAGESIZE")
    first, end = address // page, -(-(address + nbytes) // page)
    with open("/proc/self/pagemap", "rb", buffering=0) as table:
        entries = os.pread(table.fileno(), (end - first) * _ENTRY_BYTES, first * _ENTRY_BYTES)
    states = set(entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES])
    return any(state & _IN_MEMORY_OR_SWAP and not state & _OF_A_FILE for state in states)


def _identity(descriptor: int) -> tuple[int, ...]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


class PrivateMap:
    """Which file's first `nbytes` lie at `address`. It keeps no descriptor open."""

    def __init__(self, path: str | os.PathLike[str], descriptor: int, address: int, nbytes: int) -> None:
        self._path, self._identity = os.path.abspath(path), _identity(descriptor)
        self._address, self._nbytes = address, nbytes

    def map_again(self, address: int, nbytes: int) -> Any:
        """A tensor over a new mapping of these bytes, or None unless the file is known to have the same."""
        offset = address - self._address
        if not IS_LINUX:  # no other system tells which pages were written
            return None
        if not 0 <= offset <= self._nbytes - nbytes:  # the storage has moved to shared memory
            return None
        try:
            with open(self._path, "rb", buffering=0) as file:
                if _identity(file.fileno()) == self._identity and not _has_written_pages(address, nbytes):
                    return _C.map_as_copy(file.fileno(), offset, nbytes, os.access(self._path, os.W_OK))
        except OSError:
            pass
        return None
