"""Writes the zip format that `_archive.py` reads.

zipfile cannot be given a checksum, and its own takes as long as the write, so the records are packed here.
"""

from __future__ import annotations

import struct
from typing import IO

from zlib_ng.zlib_ng import crc32

from penlight.serialization import _options
from penlight.serialization._archive import ALIGNMENT
from penlight.serialization._streams import CHUNK_BYTES, Sink

LARGEST_PLAIN = (1 << 31) - 1  # a larger size or offset takes the zip64 form
_MOST_PLAIN_ENTRIES = 0xFFFE
_SEE_ZIP64 = 0xFFFFFFFF
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_FROM_UNIX, _FILE_MODE = 3 << 8, 0o100644 << 16
_HAS_TRAILER = 0x08  # the checksum and the sizes follow the data
_NAMED_IN_UTF8 = 0x800
_FIRST_DATE = 0x21  # 1 January 1980, so that equal objects give equal files
_EXTRA_HEADER_BYTES = 4


def _extra(tag: bytes, content: bytes) -> bytes:
    return tag + struct.pack("<H", len(content)) + content


def _zip64(*numbers: int) -> bytes:
    return _extra(b"\x01\x00", struct.pack(f"<{len(numbers)}Q", *numbers)) if numbers else b""


def _plain(number: int) -> int:
    return _SEE_ZIP64 if number > LARGEST_PLAIN else number


def _description(name: bytes, checksum: int, size: int, extra: bytes, is_zip64: bool) -> bytes:
    """The fields that an entry's header and its record in the directory share."""
    version = _ZIP64_VERSION if is_zip64 else _PLAIN_VERSION
    flags = _HAS_TRAILER if name.isascii() else _HAS_TRAILER | _NAMED_IN_UTF8
    fields = (version, flags, 0, 0, _FIRST_DATE, checksum, size, size, len(name), len(extra))
    return struct.pack("<5H3L2H", *fields)


def _add(sink: Sink, entry: str, data: bytes | memoryview) -> bytes:
    """Writes an entry, and returns its record for the directory."""
    name, offset, size = f"archive/{entry}".encode(), sink.tell(), len(data)
    is_large = size > LARGEST_PLAIN

    def header(extra: bytes) -> bytes:
        return b"PK\x03\x04" + _description(name, 0, _SEE_ZIP64 * is_large, extra, is_large) + name + extra

    sizes = _zip64(0, 0) if is_large else b""
    gap = -(offset + len(header(sizes)) + _EXTRA_HEADER_BYTES) % ALIGNMENT
    sink.write(header(sizes + _extra(b"FB", bytes(gap))))
    checksum, is_blank = 0, entry.startswith("data/") and _options.skips_data.get()
    for start in range(0, size, CHUNK_BYTES):
        if is_blank:  # with no checksum, since the values are to be written later
            sink.write(bytes(min(size - start, CHUNK_BYTES)))
            continue
        # A copy, so that the checksum is of what is written even while another process trains the tensor.
        chunk = sink.snapshot(memoryview(data)[start : start + CHUNK_BYTES])
        checksum = crc32(chunk, checksum) if _options.save.compute_crc32 else 0
        sink.write(chunk)
    sink.write(b"PK\x07\x08" + struct.pack("<LQQ" if is_large else "<LLL", checksum, size, size))
    extra = _zip64(*(number for number in (size, size, offset) if number > LARGEST_PLAIN))
    maker = struct.pack("<H", _FROM_UNIX | _ZIP64_VERSION)
    place = struct.pack("<3H2L", 0, 0, 0, _FILE_MODE, _plain(offset))
    described = _description(name, checksum, _plain(size), extra, bool(extra))
    return b"PK\x01\x02" + maker + described + place + name + extra


def _ending(count: int, size: int, offset: int) -> bytes:
    """What follows a directory of `count` records."""
    short_count = min(count, _MOST_PLAIN_ENTRIES + 1)
    end = b"PK\x05\x06" + struct.pack(
        "<4H2LH", 0, 0, short_count, short_count, _plain(size), _plain(offset), 0
    )
    if count <= _MOST_PLAIN_ENTRIES and max(size, offset) <= LARGEST_PLAIN:
        return end
    fields = struct.pack("<2H2L4Q", _ZIP64_VERSION, _ZIP64_VERSION, 0, 0, count, count, size, offset)
    locator = b"PK\x06\x07" + struct.pack("<LQL", 0, offset + size, 1)
    return b"PK\x06\x06" + struct.pack("<Q", len(fields)) + fields + locator + end


def write(stream: IO[bytes], pickled: memoryview, contents: dict[str, memoryview], says_order: bool) -> None:
    entries: dict[str, bytes | memoryview] = {"data.pkl": pickled}
    if says_order:
        entries["byteorder"] = b"little"
    entries |= {f"data/{key}": memory for key, memory in contents.items()}
    write_entries(stream, entries | {"version": b"3\n"})


def write_entries(stream: IO[bytes], entries: dict[str, bytes | memoryview]) -> None:
    sink = Sink(stream)
    directory = b"".join([_add(sink, name, data) for name, data in entries.items()])
    sink.write(directory + _ending(len(entries), len(directory), sink.tell()))
    sink.flush()
