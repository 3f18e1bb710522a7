"""Binary streams as the two formats need them."""

from __future__ import annotations

import io
import os
from typing import IO, Any

CHUNK_BYTES = 1 << 20  # small enough to stay in the processor's cache between the checksum and the copy


class CorruptCheckpoint(RuntimeError):
    """The file is damaged, or is no checkpoint."""


class Sink:
    """Counts what is written, so that the stream need not seek or start at zero, and writes all of it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._written = stream, 0

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        while rest:
            count = self._stream.write(rest[:CHUNK_BYTES])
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
        return self._stream.read(count if count < 256 else min(count, self.size - self.tell()))

    def readline(self) -> bytes:
        return self._stream.readline()

    def fill(self, memory: memoryview) -> None:
        while memory:
            if hasattr(self._stream, "readinto"):
                count = self._stream.readinto(memory)
            else:
                data = self._stream.read(min(len(memory), CHUNK_BYTES))
                count = len(data)
                memory[:count] = data
            if not count:
                raise CorruptCheckpoint("the file ends in the middle of a tensor's data: it is truncated")
            memory = memory[count:]
