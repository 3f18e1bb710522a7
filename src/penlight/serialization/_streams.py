"""Binary streams as the formats need them."""

from __future__ import annotations

import io
import os
from typing import IO, Any

from penlight._core.storage import UntypedStorage
from penlight._platform import files

CHUNK_BYTES = 1 << 20  # small enough to stay in the processor's cache between the checksum and the copy


class CorruptCheckpoint(RuntimeError):
    """The file is damaged, or is no checkpoint."""


class Sink:
    """Counts what is written, so that the stream need not seek or start at zero, and writes all of it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._written = stream, 0
        self._spare = memoryview(bytearray(CHUNK_BYTES)) if type(stream) is io.BufferedWriter else None

    def snapshot(self, chunk: memoryview) -> bytes | memoryview:
        """A copy to pass to `write`. A file keeps nothing that it is given, so one buffer serves for all."""
        if self._spare is None:
            return bytes(chunk)
        self._spare[: len(chunk)] = chunk
        return self._spare[: len(chunk)]

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        while rest:
            count = self._stream.write(rest[:CHUNK_BYTES])
            if count is None:  # the system's streams say so when they are full, and a user's by oversight
                count = 0 if type(self._stream).__module__ in ("_io", "socket") else CHUNK_BYTES
            rest = rest[count if isinstance(self._stream, io.RawIOBase) else CHUNK_BYTES :]
        self._written += size
        return size

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        if hasattr(self._stream, "flush"):
            self._stream.flush()


class Source:
    """The rest of a seekable stream, counted from where it stands. No read asks for more than there is."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._start = stream, stream.tell()
        stream.seek(0, os.SEEK_END)
        self.size = stream.tell() - self._start
        self.seek(0)
        self.is_file = type(stream) is io.BufferedReader and type(stream.raw) is io.FileIO

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._stream.tell() - self._start

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.tell(), self.size)[whence]
        if position < 0:
            raise OSError("a position before the start of the file")
        self._stream.seek(self._start + min(position, self.size))
        return self.tell()

    def read(self, count: int = -1) -> bytes:
        if not 0 <= count < 256:
            left = self.size - self.tell()
            count = left if count < 0 else min(count, left)
        parts = []
        while count > 0 and (part := self._stream.read(count)):  # a raw stream can give less than is asked
            parts.append(part)
            count -= len(part)
        return b"".join(parts)

    def readline(self) -> bytes:
        return self._stream.readline()

    def storage_at(self, position: int, nbytes: int, device: str) -> UntypedStorage:
        """Reads bytes into a new storage, and leaves the stream past them."""
        if position + nbytes > self.size:
            raise CorruptCheckpoint("the file ends in the middle of a tensor's data: it is truncated")
        storage = UntypedStorage(nbytes, device=device)
        if device != "meta":
            self.fill(storage._memory("write"), position)
        self.seek(position + nbytes)
        return storage

    def fill(self, memory: memoryview, position: int | None = None) -> None:
        """Several threads can read a file at once, if each gives its `position`."""
        if position is not None and not self.is_file:
            self.seek(position)
        while memory:
            if position is not None and self.is_file:
                count = files.read_into(self._stream.fileno(), memory, self._start + position)
                position += count
            elif hasattr(self._stream, "readinto"):
                count = self._stream.readinto(memory)
            else:
                data = self._stream.read(min(len(memory), CHUNK_BYTES))
                count = len(data)
                memory[:count] = data
            if not count:
                raise CorruptCheckpoint("the file ends in the middle of a tensor's data: it is truncated")
            memory = memory[count:]
