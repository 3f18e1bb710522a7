"""The functions of Windows that Python has no module for. Each raises OSError when it fails."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import _winapi
import contextlib
import ctypes
from collections.abc import Iterator
from ctypes.wintypes import BOOL, DWORD, HANDLE, LPCWSTR, LPVOID
from typing import Any

_INVALID = HANDLE(-1).value
_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_security = ctypes.WinDLL("advapi32", use_last_error=True)


def _checked(result: int | None, *call: object) -> int:
    if not result or result == _INVALID:
        raise ctypes.WinError(ctypes.get_last_error())
    return result


def _function(name: str, result: Any, *parameters: Any, library: Any = _kernel) -> Any:
    function = library[name]
    function.restype, function.argtypes, function.errcheck = result, parameters, _checked
    return function


def position(offset: int) -> Any:
    """An OVERLAPPED that names a place in a file."""
    return (ctypes.c_uint64 * 4)(0, 0, offset, 0)


create_file = _function("CreateFileW", HANDLE, LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE)
reopen_file = _function("ReOpenFile", HANDLE, HANDLE, DWORD, DWORD, DWORD)
describe_file = _function("GetFileInformationByHandleEx", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
change_file = _function("SetFileInformationByHandle", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
lock_file = _function("LockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, DWORD, LPVOID)
unlock_file = _function("UnlockFileEx", BOOL, HANDLE, DWORD, DWORD, DWORD, LPVOID)
create_mutex = _function("CreateMutexW", HANDLE, LPVOID, BOOL, LPCWSTR)
release_mutex = _function("ReleaseMutex", BOOL, HANDLE)
create_event = _function("CreateEventW", HANDLE, LPVOID, BOOL, BOOL, LPCWSTR)
open_event = _function("OpenEventW", HANDLE, DWORD, BOOL, LPCWSTR)
create_job = _function("CreateJobObjectW", HANDLE, LPVOID, LPCWSTR)
set_job_limits = _function("SetInformationJobObject", BOOL, HANDLE, ctypes.c_int, LPVOID, DWORD)
assign_to_job = _function("AssignProcessToJobObject", BOOL, HANDLE, HANDLE)
get_security = _function("GetFileSecurityW", BOOL, LPCWSTR, DWORD, LPVOID, DWORD, LPVOID, library=_security)
set_security = _function("SetKernelObjectSecurity", BOOL, HANDLE, DWORD, LPVOID, library=_security)


@contextlib.contextmanager
def holding(name: str) -> Iterator[None]:
    """Takes a lock that all processes know by its name. It is freed if its holder dies."""
    mutex = create_mutex(None, False, name)
    try:
        _winapi.WaitForSingleObject(mutex, _winapi.INFINITE)
        try:
            yield
        finally:
            release_mutex(mutex)
    finally:
        _winapi.CloseHandle(mutex)
