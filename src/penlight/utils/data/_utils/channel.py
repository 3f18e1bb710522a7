"""Messages between a DataLoader and one of its workers."""

from __future__ import annotations

import socket
import struct
from collections import deque

from penlight._platform import handles, streams

_HEADER = struct.Struct("qq")  # the message's length, and the token of its handle
_NO_HANDLE = -1
_READ_BYTES = 64 << 10


class Channel:
    """One end of a pair of sockets. A message has any length, and may bring a handle of shared memory.

    The worker's end blocks. The loader's does not, so that the two can never wait for each other.
    """

    def __init__(self, end: socket.socket, blocking: bool) -> None:
        end.setblocking(blocking)
        self.socket = end
        self.unsent: deque[memoryview] = deque()
        self._received = bytearray()
        self._arrived: list[int] = []

    def send_handle(self, message: bytes, handle: int) -> None:
        """Sends a message with a copy of the handle, from the end that blocks."""
        streams.send_with(self.socket, lambda token: _HEADER.pack(len(message), token) + message, handle)

    def send(self, message: bytes) -> None:
        """Sends what the socket takes, and leaves the rest to `flush`."""
        self.unsent.append(memoryview(_HEADER.pack(len(message), _NO_HANDLE) + message))
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                if rest := self.unsent[0][streams.send(self.socket, self.unsent[0]) :]:
                    self.unsent[0] = rest
                else:
                    self.unsent.popleft()
        except BlockingIOError:
            pass

    def _whole_message(self) -> tuple[bytearray, int | None] | None:
        if len(self._received) < _HEADER.size:
            return None
        length, token = _HEADER.unpack_from(self._received)
        if len(self._received) < (end := _HEADER.size + length):
            return None
        message = self._received[_HEADER.size : end]
        del self._received[:end]
        return message, None if token == _NO_HANDLE else streams.redeem(token, self._arrived)

    def receive(self) -> tuple[bytearray, int | None] | None:
        """The next message and its handle, or None if it is not all here. EOFError marks the end."""
        while (message := self._whole_message()) is None:
            try:
                data = streams.receive(self.socket, _READ_BYTES, self._arrived)
            except BlockingIOError:
                return None
            except ConnectionError:  # the other end left ours unread
                data = b""
            if not data:
                raise EOFError
            self._received += data
        return message

    def close(self) -> None:
        self.socket.close()
        while self._arrived:
            handles.close(self._arrived.pop())
