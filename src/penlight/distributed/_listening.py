"""The sockets at which the members of a job meet."""

from __future__ import annotations

import ipaddress
import os
import socket
import time
from collections.abc import Callable

from penlight.distributed._types import DistNetworkError

RETRY_SECONDS = 0.02


def spans_machines() -> bool | None:
    """Whether some ranks belong to another launcher, if the environment says."""
    here, everywhere = os.environ.get("LOCAL_WORLD_SIZE"), os.environ.get("WORLD_SIZE")
    return here != everywhere if here and everywhere else None


def listen(host: str, port: int, is_spread: bool | None) -> socket.socket:
    """Listens at that address alone, unless other machines may know the name as another address.

    Many systems resolve their own name to loopback, where no other machine would find the listener.
    """
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        is_name = host != address[0]
        is_wanted = host.lower() != "localhost" if is_spread is None else is_spread
        if is_name and is_wanted and ipaddress.ip_address(address[0]).is_loopback:
            address = ("", port)
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise DistNetworkError(f"cannot listen on {host}:{port}: {error}") from None


def connect(address: Callable[[], tuple[str, int]], deadline: float, sought: str) -> socket.socket:
    """Tries until the deadline, since the listener may not be there yet."""
    while True:
        try:
            connection = socket.create_connection(address(), max(deadline - time.monotonic(), RETRY_SECONDS))
            if connection.getsockname() != connection.getpeername():
                return connection
            connection.close()  # the system gave it the very port that it was calling
        except (OSError, ValueError) as error:
            if time.monotonic() > deadline:
                raise DistNetworkError(f"timed out looking for {sought}: {error}") from None
        time.sleep(RETRY_SECONDS)
