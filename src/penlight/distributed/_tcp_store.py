"""A store that one process serves to the others, in lines of JSON."""

from __future__ import annotations

import contextlib
import json
import socket
import threading
import time
import weakref
from datetime import timedelta
from typing import Any

from penlight.distributed._listening import connect, listen, spans_machines
from penlight.distributed._stores import DEFAULT_TIMEOUT, HashStore, Store
from penlight.distributed._types import DistNetworkError, DistStoreError, seconds_of

LONGEST_REQUEST = 1 << 26  # bytes
_WORKERS = "init/"  # counts the processes that have come


class Server:
    """Answers each connection on a thread of its own."""

    def __init__(self, listener: socket.socket) -> None:
        self.port: int = listener.getsockname()[1]
        self.clients: set[socket.socket] = set()
        self._listener, self._store = listener, HashStore()
        self._accepting = threading.Thread(target=self._accept, daemon=True)
        self._accepting.start()

    def _accept(self) -> None:
        with contextlib.suppress(OSError), self._listener:
            while True:
                self.clients.add(client := self._listener.accept()[0])
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        faults = contextlib.suppress(OSError, ValueError, TypeError, RecursionError)
        with faults, client, client.makefile("rb") as lines:
            while line := lines.readline(LONGEST_REQUEST):
                client.sendall(json.dumps(self._store._ask(*json.loads(line))).encode() + b"\n")
        self.clients.discard(client)

    def release_port(self) -> None:
        """Takes no more clients, and goes on serving those that it has."""
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        if self._accepting is not threading.current_thread():
            self._accepting.join()


class TCPStore(Store):
    """A store at a port of `host_name`, where the one with `is_master` serves it. Port 0 takes a free one."""

    def __init__(
        self,
        host_name: str,
        port: int,
        world_size: int | None = None,
        is_master: bool = False,
        timeout: timedelta = DEFAULT_TIMEOUT,
        wait_for_workers: bool = True,
        multi_tenant: bool = False,
        master_listen_fd: int | None = None,
        use_libuv: bool = True,
    ) -> None:
        if multi_tenant:
            raise NotImplementedError(
                "penlight's TCPStore cannot share a port, so multi_tenant must be False"
            )
        self.host, self.port, self.timeout, self._lock = host_name, port, timeout, threading.Lock()
        deadline = time.monotonic() + (seconds_of(timeout) or timedelta(days=365).total_seconds())
        if is_master:
            given = None if master_listen_fd is None else socket.socket(fileno=master_listen_fd)
            if given:
                given.listen()
            server = Server(given or listen(host_name, port, spans_machines()))
            self.port = server.port
            weakref.finalize(self, server.release_port).atexit = False
        address = host_name, self.port
        with connect(lambda: address, deadline, f"the store at {host_name}:{self.port}") as connection:
            connection.settimeout(seconds_of(timeout))
            self._stream = connection.makefile("rwb")  # it keeps the connection open
        if world_size is not None and world_size > 0 and self.add(_WORKERS, 1) == world_size:
            self.set(f"{_WORKERS}all", "")
        if is_master and wait_for_workers and world_size is not None and world_size > 0:
            try:
                self.wait([f"{_WORKERS}all"])
            except DistStoreError:
                came = self.add(_WORKERS, 0)
                raise DistStoreError(f"timed out with {came} of the store's {world_size} processes") from None

    def _ask(self, verb: str, key: str, *values: Any) -> Any:
        request = json.dumps([verb, key, *values]).encode() + b"\n"
        if not isinstance(key, str) or (verb == "add" and not isinstance(values[0], int)):
            raise TypeError(f"a store's keys are strings and its amounts integers, but got {key!r}, {values}")
        if len(request) > LONGEST_REQUEST:
            raise ValueError(f"a request to a TCPStore may have {LONGEST_REQUEST} bytes, not {len(request)}")
        try:
            with self._lock:
                self._stream.write(request)
                self._stream.flush()
                return json.loads(self._stream.readline())
        except (OSError, ValueError):
            raise DistNetworkError(
                f"the store at {self.host}:{self.port} has gone, or does not answer"
            ) from None

    def list_keys(self) -> list[str]:
        return [key for key in super().list_keys() if key != f"{_WORKERS}all"]
