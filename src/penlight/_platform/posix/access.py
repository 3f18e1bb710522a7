"""Carries a file's owner, mode, access list and attributes over to the file that will replace it."""

from __future__ import annotations

import contextlib
import fcntl
import os
import posix
import stat
import sys

from penlight._platform import IS_LINUX
from penlight._platform.posix.descriptors import opened

_TIED_TO_CONTENT = {"security.capability", "security.evm", "security.ima"}  # any write ends them
_GET_FLAGS = 0x80086601  # FS_IOC_GETFLAGS
_CHOSEN_FLAGS = 0x008000FF  # of those that `chattr` sets; the rest are the file system's own


def _attributes(file: int | str) -> dict[str, bytes]:
    """The extended attributes. The access list is one of them."""
    try:
        return {name: os.getxattr(file, name) for name in os.listxattr(file) if name not in _TIED_TO_CONTENT}
    except OSError:  # some file systems have none
        return {}


def _flags(descriptor: int) -> int:
    try:
        return (
            int.from_bytes(fcntl.ioctl(descriptor, _GET_FLAGS, bytes(8))[:4], sys.byteorder) & _CHOSEN_FLAGS
        )
    except OSError:
        return 0


def _copy_attributes(descriptor: int, path: str) -> bool:
    if not hasattr(os, "listxattr"):  # Python lacks it on musl, so there neither file may have any
        import ctypes

        library = ctypes.CDLL(None)
        return (
            library.listxattr(os.fsencode(path), None, 0) <= 0
            and library.flistxattr(descriptor, None, 0) <= 0
        )
    wanted = _attributes(path)
    for name in _attributes(descriptor).keys() - wanted.keys():  # such as the folder's default access list
        with contextlib.suppress(OSError):
            os.removexattr(descriptor, name)
    for name, value in wanted.items():
        with contextlib.suppress(OSError):
            os.setxattr(descriptor, name, value)
    return _attributes(descriptor) == wanted


def _copy_macos_attributes(descriptor: int, source: int) -> bool:
    if sys.platform == "darwin":
        try:
            posix._fcopyfile(source, descriptor, posix._COPYFILE_ACL | posix._COPYFILE_XATTR)
        except Exception:  # it has one of its own for a file system that cannot
            return False
    return True


def take_over_access(descriptor: int, path: str, old: os.stat_result) -> bool:
    """Does what it may, and says whether the two files are then alike."""
    for owner in (old.st_uid, -1):  # only root can give a file away, but anyone may keep its group
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, old.st_gid)
            break
    has_attributes = not IS_LINUX or _copy_attributes(descriptor, path)
    with contextlib.suppress(OSError):  # some file systems have no modes
        os.fchmod(descriptor, stat.S_IMODE(old.st_mode))
    new = os.fstat(descriptor)
    try:
        with opened(path, buffering=0) as file:
            if IS_LINUX:
                has_attributes &= _flags(file.fileno()) == _flags(descriptor)
            else:
                has_attributes = _copy_macos_attributes(descriptor, file.fileno())
    except PermissionError:  # a file that cannot be read cannot be restored either, so it is replaced
        return True
    return has_attributes and (new.st_uid, new.st_gid, new.st_mode) == (old.st_uid, old.st_gid, old.st_mode)
