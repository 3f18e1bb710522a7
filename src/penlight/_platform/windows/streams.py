"""Streams of bytes between two processes. A handle goes as a token, by which its receiver takes it."""

from __future__ import annotations

import sys

assert sys.platform == "win32"

import os
import socket
from collections.abc import Callable

from penlight._platform.windows.handles import copy_into, take_from

OUTLIVES_SENDER = False  # it stays in the sender until it is redeemed, so an unread one goes with the sender


def socket_pair() -> tuple[socket.socket, socket.socket]:
    ends = socket.socketpair()  # over loopback
    for end in ends:
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def send(connection: socket.socket, data: bytes | memoryview) -> int:
    return connection.send(data)


def send_with(connection: socket.socket, message: Callable[[int], bytes], handle: int) -> None:
    copy = copy_into(os.getpid(), handle)
    connection.sendall(message(os.getpid() << 32 | copy))


def receive(connection: socket.socket, most_bytes: int, arrived: list[int]) -> bytes:
    return connection.recv(most_bytes)


def redeem(token: int, arrived: list[int]) -> int:
    try:
        return take_from(*divmod(token, 1 << 32))
    except OSError:  # the sender has died
        raise EOFError from None
