"""Reads a checkpoint's entries one by one, as Lightning does to load tensors on demand."""

from __future__ import annotations

import os
import weakref
from typing import IO, Any

import penlight
from penlight import Tensor
from penlight.serialization._archive import Archive
from penlight.serialization._streams import Source


class PyTorchFileReader:
    """The entries of a zip checkpoint, given by path or as an open file."""

    def __init__(self, name: str | os.PathLike[str] | IO[bytes]) -> None:
        if isinstance(name, str | os.PathLike):
            name = open(name, "rb")  # noqa: SIM115  (it is closed with the reader)
            weakref.finalize(self, name.close)
        self._archive = Archive(Source(name))
        weakref.finalize(self, self._archive.close)
        if self._archive.is_big_endian:
            raise NotImplementedError("a big-endian checkpoint cannot be read by entries; use load()")

    def get_all_records(self) -> list[str]:
        return list(self._archive.entries)

    def has_record(self, name: str) -> bool:
        return name in self._archive.entries

    def get_record(self, name: str) -> bytes:
        return self._archive.read(name)

    def get_storage_from_record(self, name: str, numel: int, dtype: Any) -> Tensor:
        """The entry as a vector of `dtype`, or of bytes if that is a class of storages."""
        kind = dtype if isinstance(dtype, penlight.dtype) else penlight.uint8
        if numel * kind.itemsize > len(content := bytearray(self.get_record(name))):
            raise RuntimeError(f"{name} has {len(content)} bytes, too few for {numel} elements of {kind}")
        return penlight.frombuffer(content, dtype=kind) if content else penlight.empty(0, dtype=kind)
