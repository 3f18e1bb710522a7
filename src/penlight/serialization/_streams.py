"""Binary streams as the two formats need them."""

from __future__ import annotations

import io
import os
from collections import deque
from concurrent.futures import Future
from typing import IO, Any

from penlight.serialization._helpers import Helpers

CHUNK_BYTES = 1 << 19  # small enough to stay in the processor's cache between the checksum and the copy
_MOST_PENDING = 12


class CorruptCheckpoint(RuntimeError):
    """The file is damaged, or is no checkpoint."""


class Sink:
    """Counts what is written, so that the stream need not seek or start at zero, and writes all of it.

    With `in_background`, a thread writes to a file while the caller makes the next chunk.
    """

    def __init__(self, stream: IO[bytes], in_background: bool = False) -> None:
        self._stream, self._written = stream, 0
        self._is_file = type(stream) is io.BufferedWriter
        self._writer = Helpers(1 if in_background and self._is_file else 0)
        self._copies: deque[bytearray] = deque()
        self._pending: deque[Future[None]] = deque()

    def __enter__(self) -> Sink:
        return self

    def __exit__(self, *error: object) -> None:
        self._writer.close()

    def snapshot(self, chunk: memoryview) -> Any:
        """A copy to pass to `write`. A file's are used again once written, as fresh pages are slow."""
        if not self._is_file or len(chunk) < CHUNK_BYTES // 16:
            return bytes(chunk)
        is_written = len(self._copies) > _MOST_PENDING + 1
        self._copies.append(self._copies.popleft() if is_written else bytearray(CHUNK_BYTES))
        copy = memoryview(self._copies[-1])[: len(chunk)]
        copy[:] = chunk
        return copy

    def write(self, data: Any) -> int:
        view = memoryview(data)
        while self._pending and (self._pending[0].done() or len(self._pending) > _MOST_PENDING):
            self._pending.popleft().result()
        if self._pending or len(view) >= CHUNK_BYTES:
            self._pending.append(self._writer.submit(self._write_all, view))
        else:
            self._write_all(view)
        self._written += len(view)
        return len(view)

    def _write_all(self, rest: memoryview) -> None:
        while rest:
            count = self._stream.write(rest[:CHUNK_BYTES])
            rest = rest[count if isinstance(self._stream, io.RawIOBase) else CHUNK_BYTES :]

    def tell(self) -> int:
        return self._written

    def flush(self) -> None:
        while self._pending:
            self._pending.popleft().result()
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
        return self._stream.read(count if count < 256 else min(count, self.size - self.tell()))

    def readline(self) -> bytes:
        return self._stream.readline()

    def fill(self, memory: memoryview, position: int | None = None) -> None:
        """Several threads can read a file at once, if each gives its `position`."""
        if position is not None and not self.is_file:
            self.seek(position)
        while memory:
            if position is not None and self.is_file:
                count = os.preadv(self._stream.fileno(), [memory], self._start + position)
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
