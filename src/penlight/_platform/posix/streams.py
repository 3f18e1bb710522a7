"""Streams of bytes between two processes, which can bring descriptors along."""

from __future__ import annotations

import socket
from collections.abc import Callable

from penlight._platform.posix import keeper

# Whether what `send` gave to a socket can still be received once the sender has ended.
OUTLIVES_SENDER = True


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The two ends of a stream."""
    return socket.socketpair()


def send(connection: socket.socket, data: bytes | memoryview) -> int:
    """Sends what the socket takes, and says how much that is."""
    return keeper.send(connection, data)


def send_with(connection: socket.socket, message: Callable[[int], bytes], handle: int) -> None:
    """Sends all of `message(token)`, with a copy of the handle. The token is not negative."""
    data = message(0)
    connection.sendall(data[keeper.send(connection, data, handle) :])


def receive(connection: socket.socket, most_bytes: int, arrived: list[int]) -> bytes:
    """The next bytes, which are none at the end. `arrived` is for `redeem` to look in."""
    data, descriptors = keeper.receive(connection, most_bytes, 1)
    arrived += descriptors
    return data


def redeem(token: int, arrived: list[int]) -> int:
    """The handle that came with a message. They are asked for in the order of sending."""
    return arrived.pop(0)
