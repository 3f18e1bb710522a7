"""Files on Windows. An open one cannot be renamed over, so the system itself says when one is held."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import msvcrt
import os
from collections.abc import Iterator
from typing import Any

from penlight import _C
from penlight._platform.drafts import draft_name
from penlight._platform.windows import kernel
from penlight._platform.windows.handles import closing

MAP_SHARED, MAP_PRIVATE = 1, 2  # Python's mmap has no such names here

_READ, _WRITE, _WRITE_ACCESS_LIST = _winapi.GENERIC_READ, _winapi.GENERIC_WRITE, 0x40000
_ACCESS = {"rb": _READ, "r+b": _READ | _WRITE, "wb": _WRITE}
_SHARE_NOTHING, _SHARE_ALL = 0, 7
_CREATE_NEW, _SHARING_VIOLATION, _EXCLUSIVE, _ACCESS_LIST = 1, 32, 2, 4
_LONGEST_ACCESS_LIST = 1 << 17
_PAST_THE_END = 1 << 62  # a lock on real bytes would keep readers out

sync = os.fsync


def _open(path: str, access: int, sharing: int, creation: int) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    try:
        handle = kernel.create_file(path, access, sharing, None, creation, 0, None)
    except OSError as error:
        if error.winerror == _SHARING_VIOLATION:
            raise OSError(
                errno.EACCES, "tensors are mapped from it, or a program keeps it to itself", path
            ) from None
        code = errno.EISDIR if os.path.isdir(path) else error.errno or errno.EIO
        raise OSError(code, os.strerror(code), path) from None
    return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)


@contextlib.contextmanager
def opened(path: str, mode: str = "rb", buffering: int = -1) -> Iterator[Any]:
    """Unlike `open`, it can share a file with a NamedTemporaryFile."""
    with open(_open(path, _ACCESS[mode], _SHARE_ALL, _winapi.OPEN_EXISTING), mode, buffering) as file:
        yield file


def open_for_mapping(path: str | os.PathLike[str], shared: bool) -> int:
    open_always = 4
    how = (_READ | _WRITE, _SHARE_ALL, open_always) if shared else (_READ, _SHARE_ALL, _winapi.OPEN_EXISTING)
    return _open(os.fsdecode(path), *how)


def read_into(descriptor: int, memory: memoryview, position: int) -> int:
    """Any read moves its handle's position, so this one has a handle of its own."""
    handle = kernel.reopen_file(msvcrt.get_osfhandle(descriptor), _READ, _SHARE_ALL, 0)
    with open(msvcrt.open_osfhandle(handle, os.O_NOINHERIT), "rb", 0) as file:
        file.seek(position)
        return file.readinto(memory)


def write_at(descriptor: int, data: bytes, position: int) -> None:
    before = os.lseek(descriptor, 0, os.SEEK_CUR)
    try:
        os.lseek(descriptor, position, os.SEEK_SET)
        os.write(descriptor, data)
    finally:
        os.lseek(descriptor, before, os.SEEK_SET)


def reserve(descriptor: int, nbytes: int) -> None:
    if os.fstat(descriptor).st_size < nbytes:
        os.ftruncate(descriptor, nbytes)  # which leaves no hole here


@contextlib.contextmanager
def locked(descriptor: int) -> Iterator[None]:
    handle = msvcrt.get_osfhandle(descriptor)
    kernel.lock_file(handle, _EXCLUSIVE, 0, 1, 0, kernel.position(_PAST_THE_END))
    try:
        yield
    finally:
        kernel.unlock_file(handle, 0, 1, 0, kernel.position(_PAST_THE_END))


@contextlib.contextmanager
def alone(folder: str, status: os.stat_result) -> Iterator[None]:
    with closing(kernel.create_mutex(None, False, f"Global\\penlight-{status.st_ino}")) as mutex:
        _winapi.WaitForSingleObject(mutex, _winapi.INFINITE)
        try:
            yield
        finally:
            kernel.release_mutex(mutex)


def open_draft(folder: str, mode: int) -> tuple[int, str]:
    name = draft_name(folder)
    return _open(name, _READ | _WRITE | _WRITE_ACCESS_LIST, _SHARE_NOTHING, _CREATE_NEW), name


def name_draft(descriptor: int, name: str | None, folder: str) -> str:
    assert name is not None
    return name


def sync_folder(folder: str) -> None:
    """The file system's journal keeps the order of a write and a rename."""


def take_over_access(descriptor: int, path: str, old: os.stat_result) -> bool:
    rights, length = ctypes.create_string_buffer(_LONGEST_ACCESS_LIST), ctypes.c_ulong()
    try:
        kernel.get_security(path, _ACCESS_LIST, rights, len(rights), ctypes.byref(length))
        kernel.set_security(msvcrt.get_osfhandle(descriptor), _ACCESS_LIST, rights)
    except OSError:
        return False
    return True


def is_held(path: str, status: os.stat_result) -> bool:
    return False


def detach_links(path: str, status: os.stat_result) -> bool:
    return False


def refuses_rename(error: OSError, path: str) -> bool:
    return error.errno == errno.EACCES and os.path.isfile(path) and os.stat(path).st_nlink == 1


def is_mapped(descriptor: int, path: str) -> bool:
    """Another process's mapping keeps this one from opening the file for writing at all."""
    return bool(_C.is_mapped(descriptor))


def detach_mappings(descriptor: int, path: str, folder: str) -> bool:
    return not is_mapped(descriptor, path)
