"""Reads the zip format: one folder that holds `data.pkl`, and each storage's bytes as `data/KEY`."""

from __future__ import annotations

import contextlib
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from concurrent.futures import Future
from typing import IO

from zlib_ng.zlib_ng import crc32

from penlight import _C
from penlight._core.defaults import get_num_threads
from penlight._core.storage import UntypedStorage
from penlight.serialization import _options
from penlight.serialization._helpers import Helpers
from penlight.serialization._refusals import kind_of_zip, not_a_checkpoint
from penlight.serialization._streams import CHUNK_BYTES, CorruptCheckpoint, Source

MAGIC = b"PK\x03\x04"
ALIGNMENT = 64  # of each entry's data, so that a mapped file gives aligned tensors
MOST_EXPANSION = 1032  # the most that deflate can achieve
_MOST_READERS = 8
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # signature, then the lengths of the name and the extra field


@contextlib.contextmanager
def _as_corruption(what: str) -> Iterator[None]:
    try:
        yield
    except (
        zipfile.BadZipFile,
        zlib.error,
        struct.error,
        EOFError,
        OSError,
        ValueError,
        RuntimeError,
    ) as error:
        raise CorruptCheckpoint(f"{what} is truncated or damaged ({error})") from error


def unpack_only_file(path: str, destination: IO[bytes]) -> bool:
    """Copies out the file in a zip archive that has just one, which no checkpoint has."""
    with open(path, "rb") as stream:
        if stream.read(len(MAGIC)) != MAGIC:
            return False
        with _as_corruption("the zip archive"):
            archive = zipfile.ZipFile(stream)
        files = [
            entry
            for entry in archive.infolist()
            if not entry.is_dir() and "__MACOSX/" not in entry.filename
            if not entry.filename.endswith(".DS_Store")
        ]
        if len(files) != 1:
            return False
        if files[0].file_size > MOST_EXPANSION * os.fstat(stream.fileno()).st_size:
            raise CorruptCheckpoint(f"{files[0].filename} expands more than {MOST_EXPANSION} times")
        with _as_corruption(files[0].filename):
            member = archive.open(files[0])
        while True:
            with _as_corruption(files[0].filename):  # but an error in writing is not the archive's
                chunk = member.read(CHUNK_BYTES)
            if not chunk:
                return True
            destination.write(chunk)


class Archive:
    """Reads entries, and checks their sizes before it allocates and their checksums after."""

    def __init__(self, source: Source, mapping: UntypedStorage | None = None) -> None:
        self._source, self._mapping = source, mapping
        with _as_corruption("the zip archive"):
            self._zip = zipfile.ZipFile(source)
            # zipfile finds the last archive, but `load` reads the first of several in a row.
            while (start := min((entry.header_offset for entry in self._zip.filelist), default=0)) > 0:
                source.size = min(start, source.size - 1)
                self._zip = zipfile.ZipFile(source)
        entries = self._zip.infolist()
        if sum(entry.compress_size for entry in entries) > source.size:
            raise CorruptCheckpoint("the zip archive's entries declare more bytes than the file has")
        if kind := kind_of_zip(self._zip.namelist()):
            raise not_a_checkpoint(kind)
        pickles = sorted((name for name in self._zip.namelist() if f"/{name}".endswith("/data.pkl")), key=len)
        folder = pickles[0].removesuffix("data.pkl")
        self.entries = {
            entry.filename.removeprefix(folder): entry
            for entry in entries
            if entry.filename.startswith(folder)
        }
        self._threads = min(get_num_threads(), _MOST_READERS) if source.is_file and mapping is None else 0
        self._helpers = Helpers(self._threads)
        self._ahead: dict[str, tuple[UntypedStorage, Future[None]]] = {}
        self._unread = {
            name: entry
            for name, entry in reversed(self.entries.items())
            if name.startswith("data/") and entry.compress_type == zipfile.ZIP_STORED
            if entry.file_size >= CHUNK_BYTES
        }
        assumed = b"big" if _options.load.endianness is _options.LoadEndianness.BIG else b"little"
        if "byteorder" in self.entries and (size := self.entries["byteorder"].file_size) > 1024:
            raise CorruptCheckpoint(f"the checkpoint takes {size} bytes to give its byte order")
        order = self.read("byteorder") if "byteorder" in self.entries else assumed
        if order not in (b"little", b"big"):
            raise CorruptCheckpoint(f"the checkpoint gives its byte order as {order[:16]!r}")
        self.is_big_endian = order == b"big"
        self._writes_through = mapping is not None and mapping.is_shared()
        if self._writes_through and self.is_big_endian:
            raise RuntimeError(
                "a big-endian checkpoint cannot be mapped with MAP_SHARED; load and save it first"
            )

    def close(self) -> None:
        self._helpers.close()
        self._source.seek(self._source.size)

    def entry(self, name: str, nbytes: int = 0) -> zipfile.ZipInfo:
        """The entry, which must have at least `nbytes`."""
        if name not in self.entries:
            raise CorruptCheckpoint(f"the checkpoint refers to {name}, which the archive lacks")
        entry = self.entries[name]
        most = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: MOST_EXPANSION}.get(entry.compress_type)
        if most is None or entry.file_size > most * entry.compress_size:
            raise CorruptCheckpoint(
                f"{name} has an unknown compression, or declares more bytes than it can hold"
            )
        if entry.file_size < nbytes:
            raise CorruptCheckpoint(f"{name} should hold {nbytes} bytes, but has {entry.file_size}")
        return entry

    def _data_start(self, entry: zipfile.ZipInfo) -> int:
        with _as_corruption(entry.filename):
            self._source.seek(entry.header_offset)
            magic, name_length, extra_length = _LOCAL_HEADER.unpack(self._source.read(_LOCAL_HEADER.size))
        start = entry.header_offset + _LOCAL_HEADER.size + name_length + extra_length
        if magic != MAGIC or start + entry.compress_size > self._source.size:
            raise CorruptCheckpoint(f"{entry.filename} is not where the archive's directory says")
        return start

    def _fill(self, entry: zipfile.ZipInfo, memory: memoryview) -> None:
        if entry.compress_type != zipfile.ZIP_STORED:
            with _as_corruption(entry.filename), self._zip.open(entry) as stream:
                for start in range(0, len(memory), CHUNK_BYTES):
                    memory[start : start + CHUNK_BYTES] = stream.read(CHUNK_BYTES)
            return
        self._fill_from(self._data_start(entry), entry, memory)

    def _fill_from(self, position: int, entry: zipfile.ZipInfo, memory: memoryview) -> None:
        """A helper thread can run this, if the source is a file."""
        checksum = 0
        for start in range(0, len(memory), CHUNK_BYTES):
            chunk = memory[start : start + CHUNK_BYTES]
            self._source.fill(chunk, position + start)
            checksum = crc32(chunk, checksum)
        if entry.CRC not in (checksum, 0):  # PyTorch writes 0 when its checksums are turned off
            raise CorruptCheckpoint(
                f"{entry.filename} does not match its checksum: the file is damaged, "
                "or a tensor changed while PyTorch saved it or under MAP_SHARED; mmap=True reads it unchecked"
            )

    def _read_ahead(self) -> None:
        """Has threads read the next large storages, which the pickle will ask for in the archive's order."""
        while self._unread and len(self._ahead) < 2 * self._threads:
            name, entry = self._unread.popitem()
            storage, position = UntypedStorage(self.entry(name).file_size), self._data_start(entry)
            _C.use_small_pages(storage)
            reading = self._helpers.submit(self._fill_from, position, entry, storage._memory("write"))
            self._ahead[name] = storage, reading

    def read(self, name: str) -> bytes:
        entry = self.entry(name)
        content = bytearray(entry.file_size)
        self._fill(entry, memoryview(content))
        return bytes(content)

    def storage(self, key: str, nbytes: int) -> UntypedStorage:
        entry = self.entry(f"data/{key}", nbytes)
        if self._mapping is not None and entry.compress_type == zipfile.ZIP_STORED:
            start = self._data_start(entry)
            if start % ALIGNMENT == 0:
                return self._mapping[start : start + nbytes]
        if self._writes_through:
            raise RuntimeError(f"{entry.filename} is compressed or unaligned, so MAP_SHARED cannot map it")
        if _options.skips_data.get():
            return UntypedStorage(nbytes)
        self._read_ahead()
        if f"data/{key}" in self._ahead:
            storage, reading = self._ahead.pop(f"data/{key}")
            reading.result()
        else:
            self._unread.pop(f"data/{key}", None)
            storage = UntypedStorage(entry.file_size)
            self._fill(entry, storage._memory("write"))
        return storage.resize_(nbytes)
