"""Gives a file's other users a copy of its old content, so that the file itself can be rewritten."""

from __future__ import annotations

import contextlib
import gc
import itertools
import mmap
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator

from penlight._platform import IS_LINUX
from penlight._platform.drafts import draft_name
from penlight._platform.posix.access import take_over_access
from penlight._platform.posix.descriptors import opened, sync, sync_folder
from penlight._platform.posix.holders import is_mapped, is_open_by_name, mappers_of, regions_of

_MOST_NAMES_SEARCHED = 20_000
_CHUNK_BYTES = 1 << 20
_MAP_FIXED = 0x10
_PROTECTIONS = {"r--p": mmap.PROT_READ, "rw-p": mmap.PROT_READ | mmap.PROT_WRITE}  # the private ones


def _other_links(path: str, status: os.stat_result) -> Iterator[str]:
    names = (os.path.join(at, name) for at, _, files in os.walk(os.path.dirname(path)) for name in files)
    for name in itertools.islice(names, _MOST_NAMES_SEARCHED):
        with contextlib.suppress(OSError):
            if name != path and os.path.samestat(os.lstat(name), status):
                yield name


def detach_links(path: str, status: os.stat_result) -> bool:
    """Moves the file's other names to a copy, if all are in its folder or below, and none is open."""
    links = list(itertools.islice(_other_links(path, status), status.st_nlink - 1))
    if len(links) < status.st_nlink - 1 or is_open_by_name(links):
        return False
    copy, spare = (draft_name(os.path.dirname(path)) for _ in range(2))
    try:
        with (
            opened(path) as old,
            open(os.open(copy, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as new,
        ):
            shutil.copyfileobj(old, new, _CHUNK_BYTES)
            new.flush()
            if not take_over_access(new.fileno(), path, status):
                return False
            os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            sync(new.fileno())
        for link in links:
            if not os.path.samestat(os.lstat(link), status):  # a rival save is first, and may be rewriting
                break
            os.link(copy, spare)
            os.replace(spare, link)
            sync_folder(os.path.dirname(link))
    except OSError:
        return False
    finally:
        for name in (copy, spare):
            with contextlib.suppress(OSError):
                os.unlink(name)
    return os.stat(path).st_nlink == 1


def _move_region(region: str, folder: str) -> None:
    """Puts a nameless file with the region's present bytes under it, at the same address."""
    import ctypes

    addresses, permissions, *_ = region.split()
    start, end = (int(address, 16) for address in addresses.split("-"))
    remap = ctypes.CDLL(None, use_errno=True).mmap
    remap.restype = ctypes.c_void_p
    remap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as copy:
        at = start
        # The system reads the memory, so a page past the file's end is an error and not a signal.
        while at < end:
            at += os.write(copy.fileno(), (ctypes.c_char * min(_CHUNK_BYTES, end - at)).from_address(at))
        flags = mmap.MAP_PRIVATE | _MAP_FIXED
        if remap(start, end - start, _PROTECTIONS[permissions], flags, copy.fileno(), 0) != start:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def detach_mappings(descriptor: int, path: str, folder: str) -> bool:
    """Moves this process's private mappings of the file to copies, and says whether nothing maps it then."""
    if not IS_LINUX:
        return not is_mapped(descriptor, path)
    mappers = mappers_of(path, status := os.fstat(descriptor))
    # Another thread could write to a tensor, or free it, between the copy and the move.
    if mappers != [os.getpid()] or len(sys._current_frames()) > 1:
        return not mappers
    was_collecting = gc.isenabled()
    gc.disable()  # so could the collector free one
    try:
        regions = regions_of(os.getpid(), path, status)
        if any(region.split()[1] not in _PROTECTIONS for region in regions):
            return False
        for region in regions:
            _move_region(region, folder)
    except OSError:
        return False
    finally:
        if was_collecting:
            gc.enable()
    return True
