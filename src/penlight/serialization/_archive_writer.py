"""Writes the zip format that `_archive.py` reads."""

from __future__ import annotations

import struct
import zipfile
from typing import IO, Any

from zlib_ng.zlib_ng import crc32

from penlight.serialization._archive import ALIGNMENT
from penlight.serialization._streams import CHUNK_BYTES, Sink

_HAS_TRAILER, _TRAILER_MAGIC = 0x08, b"PK\x07\x08"  # the checksum and the sizes follow the data
_PADDING_HEADER = struct.Struct("<2sH")


def _add(archive: zipfile.ZipFile, sink: Sink, name: str, data: Any) -> None:
    """Writes the entry itself, because zipfile's checksum takes as long as the write."""
    entry = zipfile.ZipInfo(f"archive/{name}")
    entry.file_size = entry.compress_size = len(data)
    entry.header_offset, entry.flag_bits, entry.CRC = sink.tell(), _HAS_TRAILER, 0
    large = len(data) > zipfile.ZIP64_LIMIT // 2
    gap = -(sink.tell() + len(entry.FileHeader(large)) + _PADDING_HEADER.size) % ALIGNMENT
    entry.extra = _PADDING_HEADER.pack(b"FB", gap) + bytes(gap)
    sink.write(entry.FileHeader(large))
    for start in range(0, len(data), CHUNK_BYTES):
        # A copy, so that the checksum is of what is written even while another process trains the tensor.
        chunk = sink.snapshot(data[start : start + CHUNK_BYTES])
        entry.CRC = crc32(chunk, entry.CRC)
        sink.write(chunk)
    sink.write(struct.pack("<4sLQQ" if large else "<4sLLL", _TRAILER_MAGIC, entry.CRC, len(data), len(data)))
    archive.filelist.append(entry)
    archive.start_dir = sink.tell()


def write(stream: IO[bytes], pickled: memoryview, contents: dict[str, memoryview]) -> None:
    sink = Sink(stream)
    with zipfile.ZipFile(sink, "w") as archive:  # type: ignore[call-overload]
        _add(archive, sink, "data.pkl", pickled)
        _add(archive, sink, "byteorder", b"little")
        for key, memory in contents.items():
            _add(archive, sink, f"data/{key}", memory)
        _add(archive, sink, "version", b"3\n")
