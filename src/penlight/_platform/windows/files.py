"""Files on Windows. One that anybody has open, or has mapped, cannot be renamed over."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
import errno
import msvcrt
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from penlight import _C
from penlight._platform.drafts import draft_name
from penlight._platform.windows import kernel

MAP_SHARED, MAP_PRIVATE = 1, 2  # Python's mmap has no such names here

_READ, _WRITE, _WRITE_ACCESS_LIST = _winapi.GENERIC_READ, _winapi.GENERIC_WRITE, 0x40000
_ACCESS = {"rb": _READ, "r+b": _READ | _WRITE, "wb": _WRITE}
_DELETE, _DISPOSITION, _DISK = 0x10000, 4, 1
_SHARE_NOTHING, _SHARE_ALL_BUT_WRITING, _SHARE_ALL = 0, 5, 7
_MOST_DESCRIPTORS = 2048
_SECONDS_FOR_OPENING, _SECONDS_FOR_READERS, _SECONDS_BETWEEN_TRIES = 0.5, 10.0, 0.005
_CREATE_NEW, _SHARING_VIOLATION, _EXCLUSIVE, _ACCESS_LIST = 1, 32, 2, 4
_LONGEST_ACCESS_LIST = 1 << 17
_PAST_THE_END = 1 << 62  # a lock on real bytes would keep readers out

sync = os.fsync


def _open(path: str, access: int, sharing: int, creation: int) -> int:
    if "\0" in path:
        raise ValueError("embedded null character")
    deadline = time.monotonic() + _SECONDS_FOR_OPENING
    while True:
        try:
            handle = kernel.create_file(path, access, sharing, None, creation, 0, None)
            return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)
        except OSError as error:
            if error.winerror != _SHARING_VIOLATION:
                code = errno.EISDIR if os.path.isdir(path) else error.errno or errno.EIO
                raise OSError(code, os.strerror(code), path) from None
        if time.monotonic() > deadline:
            raise OSError(errno.EACCES, "tensors are mapped from it, or a program keeps it to itself", path)
        time.sleep(_SECONDS_BETWEEN_TRIES)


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


def alone(folder: str, status: os.stat_result) -> contextlib.AbstractContextManager[None]:
    return kernel.holding(f"Global\\penlight-{status.st_ino}")


def _set_doomed(descriptor: int, is_doomed: bool) -> None:
    """A doomed file is deleted when it is closed, also by a kill."""
    kernel.change_file(
        msvcrt.get_osfhandle(descriptor), _DISPOSITION, ctypes.byref(ctypes.c_bool(is_doomed)), 1
    )


@contextlib.contextmanager
def new_draft(folder: str, mode: int) -> Iterator[tuple[int, Callable[[], str]]]:
    def keep() -> str:
        _set_doomed(descriptor, False)
        return name

    name = draft_name(folder)
    descriptor = _open(name, _READ | _WRITE | _DELETE | _WRITE_ACCESS_LIST, _SHARE_NOTHING, _CREATE_NEW)
    try:
        _set_doomed(descriptor, True)
        yield descriptor, keep
    finally:
        os.close(descriptor)


def replace(draft: str, path: str) -> None:
    """Gives a reader in another process, such as a backup or a virus scanner, some time to finish."""
    deadline = None
    while True:
        try:
            return os.replace(draft, path)
        except PermissionError:
            if deadline is None and not _is_used_here(path) and not _has_writer(path):
                deadline = time.monotonic() + _SECONDS_FOR_READERS
            if deadline is None or time.monotonic() > deadline:
                raise
        time.sleep(_SECONDS_BETWEEN_TRIES)


def _is_used_here(path: str) -> bool:
    with contextlib.suppress(OSError), opened(path, buffering=0) as file:
        own = file.fileno()
        return is_mapped(own, path) or any(
            _is_same_file(each, own) for each in range(_MOST_DESCRIPTORS) if each != own
        )
    return False


def _is_same_file(descriptor: int, other: int) -> bool:
    with contextlib.suppress(OSError):
        # To ask more of a pipe would wait for a thread that is reading it.
        is_file = _winapi.GetFileType(msvcrt.get_osfhandle(descriptor)) == _DISK
        return is_file and os.path.sameopenfile(descriptor, other)
    return False


def _has_writer(path: str) -> bool:
    try:
        _winapi.CloseHandle(
            kernel.create_file(path, _READ, _SHARE_ALL_BUT_WRITING, None, _winapi.OPEN_EXISTING, 0, None)
        )
    except OSError as error:
        return error.winerror == _SHARING_VIOLATION
    return False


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
    """There is no need to ask beforehand, since `replace` then fails."""
    return False


def detach_links(path: str, status: os.stat_result) -> bool:
    return False


def refuses_rename(error: OSError, path: str) -> bool:
    is_in_use = error.errno == errno.EACCES and os.path.isfile(path)
    if is_in_use and os.stat(path).st_nlink > 1:
        raise OSError(
            errno.EACCES, "it is open, and a rewrite would change its other hard link", path
        ) from None
    return is_in_use


def is_mapped(descriptor: int, path: str) -> bool:
    """Another process's mapping keeps this one from opening the file for writing at all."""
    return bool(_C.is_mapped(descriptor))


def detach_mappings(descriptor: int, path: str, folder: str) -> bool:
    return not is_mapped(descriptor, path)
