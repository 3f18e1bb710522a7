"""A handle of shared memory is a descriptor here."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import socket

# Whether what `send` gave to a socket can still be received once the sender has ended.
OUTLIVES_SENDER = True

close = os.close


def of_file(descriptor: int, nbytes: int) -> int:
    """A handle of a file that is open for writing and has that many bytes."""
    return os.dup(descriptor)


def share_of_limit(handle: int) -> float:
    """How much of the limit on handles is used, judged by a new one, which is the lowest free."""
    return handle / os.sysconf("SC_OPEN_MAX")


@functools.cache  # a DataLoader comes here for every message
def _parcels() -> Any:
    from penlight._platform.posix import parcels  # it needs modules that `import penlight` does not

    return parcels


def deposit(key: bytes, handle: int, pipe: int | None, is_queue: bool) -> tuple[Any, ...]:
    """Leaves a copy of the handle for one `claim`, which this process need not live to see.

    The result is that call's arguments. `pipe` is to carry them, and a copy may go once nobody can read that.
    """
    return _parcels().deposit(key, handle, pipe, is_queue)


def claim(*receipt: Any) -> int | None:
    """The handle that `deposit` left, for the caller to close. None if it is gone."""
    return _parcels().claim(*receipt)


def park(key: bytes, handle: int) -> Callable[[], int | None] | None:
    """A way to get the handle anew while its memory is mapped, so that it can be closed, if there is one."""
    return _parcels().park(key, handle)


def socket_pair() -> tuple[socket.socket, socket.socket]:
    """The two ends of a stream."""
    import socket

    return socket.socketpair()


def send(connection: socket.socket, data: bytes | memoryview) -> int:
    """Sends what the socket takes, and says how much that is."""
    return _parcels().keeper.send(connection, data)


def send_with(connection: socket.socket, message: Callable[[int], bytes], handle: int) -> None:
    """Sends all of `message(token)`, with a copy of the handle. The token is not negative."""
    data = message(0)
    connection.sendall(data[_parcels().keeper.send(connection, data, handle) :])


def receive(connection: socket.socket, most_bytes: int, arrived: list[int]) -> bytes:
    """The next bytes, which are none at the end. `arrived` is for `redeem` to look in."""
    data, descriptors = _parcels().keeper.receive(connection, most_bytes, 1)
    arrived += descriptors
    return data


def redeem(token: int, arrived: list[int]) -> int:
    """The handle that came with a message. They are asked for in the order of sending."""
    return arrived.pop(0)
