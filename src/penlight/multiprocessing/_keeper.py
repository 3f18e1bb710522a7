"""A program that holds the descriptors of shared memory between their sender and their receiver.

A queue's pipe cannot carry descriptors, and the sender may be gone before the receiver reads. The keeper ends
with the program that it serves. It is run by its path, and imports little, to start quickly.

A connection brings one request: DEPOSIT and a key, with a descriptor, or CLAIM and a key. The answer is YES,
with the descriptor if it was claimed, or NO.
"""

from __future__ import annotations

import contextlib
import os
import resource
import select
import signal
import socket
import struct
import sys

DEPOSIT, CLAIM, YES, NO = b"+", b"-", b"y", b"n"
_DESCRIPTOR, _CREDENTIALS = struct.Struct("i"), struct.Struct("iII")
_MILLISECONDS_BETWEEN_CHECKS = 100
_MOST_CLIENTS = 8  # at once; the rest wait to be accepted
_SPARE_DESCRIPTORS = _MOST_CLIENTS + 8


def send(connection: socket.socket, message: bytes, descriptor: int | None = None) -> None:
    """Sends one packet, with a copy of the descriptor."""
    rights = (
        [] if descriptor is None else [(socket.SOL_SOCKET, socket.SCM_RIGHTS, _DESCRIPTOR.pack(descriptor))]
    )
    connection.sendmsg([message], rights, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket, most_bytes: int = 64) -> tuple[bytes, int | None]:
    """One packet and its descriptor. The packet is empty if the other end has closed."""
    room = socket.CMSG_LEN(_DESCRIPTOR.size)
    message, rights, flags, _ = connection.recvmsg(most_bytes, room, socket.MSG_CMSG_CLOEXEC)
    if flags & socket.MSG_CTRUNC:
        raise RuntimeError(
            "too many files are open to receive shared memory; close some, or raise `ulimit -n`"
        )
    return message, _DESCRIPTOR.unpack(rights[0][2])[0] if rights else None


def is_same_user(connection: socket.socket) -> bool:
    """Whether the other end is this user's, or root's."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return _CREDENTIALS.unpack(credentials)[1] in (os.geteuid(), 0)


def parent_if_running(status: int) -> int | None:
    """The parent's id from an open /proc/PID/stat, or None if the process has ended."""
    try:
        state, parent = os.pread(status, 256, 0).rpartition(b")")[2].split()[:2]
    except ProcessLookupError:
        return None
    return None if state in b"ZX" else int(parent)


class _Shelf:
    """A descriptor for each key, and the number of claims that are due on it."""

    def __init__(self, room: int) -> None:
        self._room = room
        self._held: dict[bytes, tuple[int, int]] = {}

    def answer(self, client: socket.socket) -> None:
        request, given = receive(client)
        verb, key = request[:1], request[1:]
        descriptor, due = self._held.get(key, (given, 0))
        if given is not None and (due or verb != DEPOSIT or len(self._held) >= self._room):
            os.close(given)
            descriptor = descriptor if due else None
        if descriptor is None:
            send(client, NO)
        elif verb == DEPOSIT:
            self._held[key] = (descriptor, due + 1)
            send(client, YES)
        else:
            send(client, YES, descriptor)
            self._held[key] = (descriptor, due - 1)
            if due == 1:
                os.close(self._held.pop(key)[0])


def _serve(listener: socket.socket, owner_status: int) -> None:
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    shelf = _Shelf(max(os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS, 1))
    clients: dict[int, socket.socket] = {}
    events = select.poll()
    while parent_if_running(owner_status) is not None:
        events.register(listener, select.POLLIN if len(clients) < _MOST_CLIENTS else 0)
        for ready, _ in events.poll(_MILLISECONDS_BETWEEN_CHECKS):
            with contextlib.suppress(OSError, RuntimeError):  # one client's trouble is not the others'
                if ready in clients:
                    events.unregister(ready)
                    with clients.pop(ready) as client:
                        if is_same_user(client) or os.geteuid() == 0:
                            shelf.answer(client)
                else:
                    client = listener.accept()[0]
                    clients[client.fileno()] = client
                    events.register(client, select.POLLIN)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # sent to a whole job, which may handle them and go on
    os.chdir("/")
    if os.fork() == 0:  # so that nobody has to wait for it
        _serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    os._exit(0)
