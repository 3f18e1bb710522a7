"""Messages between a DataLoader and one of its workers."""

from __future__ import annotations

import socket
from collections import deque

from penlight.multiprocessing._keeper import receive, send

_PACKET_BYTES = 32 << 10
_MORE, _LAST = b"m", b"l"


class Channel:
    """One end of a pair of sockets. A message has any length, and may bring a descriptor.

    The worker's end blocks. The loader's does not, so that the two can never wait for each other.
    """

    def __init__(self, end: socket.socket, blocking: bool) -> None:
        end.setblocking(blocking)
        self.socket = end
        self.unsent: deque[bytes] = deque()
        self._parts: list[bytes] = []

    def send_descriptor(self, message: bytes, descriptor: int) -> None:
        """Sends a short message with a copy of the descriptor."""
        send(self.socket, _LAST + message, descriptor)

    def send(self, message: bytes) -> None:
        """Sends what the socket takes, and leaves the rest to `flush`."""
        for start in range(0, len(message), _PACKET_BYTES):
            end = start + _PACKET_BYTES
            self.unsent.append((_MORE if end < len(message) else _LAST) + message[start:end])
        self.flush()

    def flush(self) -> None:
        try:
            while self.unsent:
                send(self.socket, self.unsent[0])
                self.unsent.popleft()
        except BlockingIOError:
            pass

    def receive(self) -> tuple[bytes, int | None] | None:
        """The next message and its descriptor, or None if it is not all here. EOFError marks the end."""
        while True:
            try:
                packet, descriptor = receive(self.socket, 1 + _PACKET_BYTES)
            except BlockingIOError:
                return None
            except ConnectionResetError:  # the other end left ours unread; what it sent is still to come
                continue
            if not packet:
                raise EOFError
            self._parts.append(packet[1:])
            if packet.startswith(_LAST):
                parts, self._parts = self._parts, []
                return b"".join(parts), descriptor
