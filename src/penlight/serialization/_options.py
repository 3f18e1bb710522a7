"""Defaults of `save` and `load` that a program can change. `utils.serialization.config` shows them."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from penlight._platform.files import MAP_PRIVATE, MAP_SHARED


class LoadEndianness(enum.Enum):
    """The byte order of a checkpoint that does not give its own."""

    NATIVE = 1
    LITTLE = 2
    BIG = 3


@dataclass(slots=True)
class _Load:
    mmap: bool = False
    endianness: LoadEndianness | None = None
    mmap_flags: int = MAP_PRIVATE


@dataclass(slots=True)
class _Save:
    compute_crc32: bool = True


load, save = _Load(), _Save()
skips_data = ContextVar("skips_data", default=False)


def get_crc32_options() -> bool:
    """Whether `save` writes checksums."""
    return save.compute_crc32


def set_crc32_options(compute_crc32: bool) -> None:
    """Has `save` write checksums, or not. Without them `load` sees no damage, and `unzip` complains."""
    save.compute_crc32 = compute_crc32


def get_default_load_endianness() -> LoadEndianness | None:
    """The byte order that `load` assumes of a zip file which gives none. None means little-endian."""
    return load.endianness


def set_default_load_endianness(endianness: LoadEndianness | None) -> None:
    """Sets what `get_default_load_endianness` returns."""
    if not isinstance(endianness, LoadEndianness | None):
        raise TypeError(f"the byte order must be a LoadEndianness or None, but got {endianness!r}")
    load.endianness = endianness


def get_default_mmap_options() -> int:
    """`mmap.MAP_PRIVATE`, or `mmap.MAP_SHARED` if writes to tensors loaded with `mmap` reach their file."""
    return load.mmap_flags


class set_default_mmap_options:
    """Sets what `get_default_mmap_options` returns: from now on, or for the length of a block."""

    def __init__(self, flags: int) -> None:
        if flags not in (MAP_PRIVATE, MAP_SHARED):
            raise ValueError(f"flags must be mmap.MAP_PRIVATE or mmap.MAP_SHARED, but got {flags!r}")
        self._before, load.mmap_flags = load.mmap_flags, flags

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: Any) -> None:
        load.mmap_flags = self._before


@contextlib.contextmanager
def skip_data(materialize_fake_tensors: bool = False) -> Iterator[None]:
    """In this block and thread, `save` writes zeros for the tensors' values, and `load` reads none."""
    token = skips_data.set(True)
    try:
        yield
    finally:
        skips_data.reset(token)
