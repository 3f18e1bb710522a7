"""A program that holds the descriptors of shared memory between their sender and their receiver.

A queue's pipe cannot carry descriptors, and the sender may be gone before the receiver reads. The keeper ends
with the program that it serves. It is run by its path, and imports little, to start quickly.

A connection brings one request, and the answer is YES or NO:

    DEPOSIT, ticket   with a descriptor, and perhaps that of the pipe that the message goes through
    CLAIM, ticket     YES comes with the descriptor. A ticket starts with its file's key, and serves once
    PARK, key         with a descriptor under a shared flock, from a process that has no room to keep it
    REOPEN, key       YES comes with a new descriptor of the parked file

Files are parked only on Linux, since that needs /proc.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable

DEPOSIT, CLAIM, PARK, REOPEN, YES, NO = b"+", b"-", b"p", b"r", b"y", b"n"
KEY_BYTES = 16
_DESCRIPTOR, _CREDENTIALS = struct.Struct("i"), struct.Struct("iII")
_MILLISECONDS_BETWEEN_CHECKS = 50
# A reader may close its pipe and only then unpickle what it read.
_SECONDS_OF_GRACE, _SECONDS_OF_GRACE_WHILE_SENDER_RUNS = 0.1, 10.0
_MOST_SHARE_OF_TIME_FOR_SWEEPS = 0.01
_MOST_FILES_ON_MACOS = 10240  # where the hard limit reads as none
_MOST_CLIENTS = 8  # at once; the rest wait to be accepted
_SPARE_DESCRIPTORS = _MOST_CLIENTS + 16


def send(connection: socket.socket, data: bytes | memoryview, *descriptors: int) -> int:
    """Sends what the socket takes, with copies of the descriptors. A request is short enough to go whole."""
    packed = b"".join(map(_DESCRIPTOR.pack, descriptors))
    rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, packed)] if packed else []
    return connection.sendmsg([data], rights, getattr(socket, "MSG_NOSIGNAL", 0))


def receive(connection: socket.socket, most_bytes: int, most_descriptors: int) -> tuple[bytes, list[int]]:
    """The next bytes and their descriptors. There are no bytes if the other end has closed."""
    room, uninherited = (
        socket.CMSG_LEN(most_descriptors * _DESCRIPTOR.size),
        getattr(socket, "MSG_CMSG_CLOEXEC", 0),
    )
    message, rights, flags, _ = connection.recvmsg(most_bytes, room, uninherited)
    if flags & socket.MSG_CTRUNC:
        raise RuntimeError(
            "too many files are open to receive shared memory; close some, or raise `ulimit -n`"
        )
    descriptors = [each for (each,) in _DESCRIPTOR.iter_unpack(rights[0][2])] if rights else []
    for each in () if uninherited else descriptors:
        os.set_inheritable(each, False)
    return message, descriptors


def _peer(connection: socket.socket) -> tuple[int, ...]:
    """The other end's process, user and group."""
    return _CREDENTIALS.unpack(
        connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    )


def is_same_user(connection: socket.socket) -> bool:
    """Whether the other end is this user's, or root's."""
    return _peer(connection)[1] in (os.geteuid(), 0)


def parent_if_running(status: int) -> int | None:
    """The parent's id from an open /proc/PID/stat, or None if the process has ended."""
    try:
        state, parent = os.pread(status, 256, 0).rpartition(b")")[2].split()[:2]
    except ProcessLookupError:
        return None
    return None if state in b"ZX" else int(parent)


def is_running(pid: int) -> bool:
    """With no /proc to ask, a process that has ended runs until it is waited for."""
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _reopened(descriptor: int, flags: int) -> int:
    """A descriptor of the same file that shares no lock and no state with the given one."""
    return os.open(f"/proc/self/fd/{descriptor}", flags)


class _Pipe:
    """A pipe with messages under way. On Linux it is held by its path: a writer would keep readers waiting.

    Elsewhere it has to be held open, so it is a queue's, whose readers never wait for its end.
    """

    def __init__(self, end: int, by_path: bool) -> None:
        self._by_path = by_path
        self.path = _reopened(end, os.O_PATH) if by_path else os.dup(end)
        self.senders: dict[bytes, int | None] = {}  # by ticket, where the system tells
        self.last_readable = time.monotonic()

    def _has_reader(self) -> bool:
        probe = _reopened(self.path, os.O_WRONLY | os.O_NONBLOCK) if self._by_path else os.dup(self.path)
        events = select.poll()
        events.register(probe, select.POLLOUT)
        has_reader = not any(event & (select.POLLERR | select.POLLHUP) for _, event in events.poll(0))
        os.close(probe)
        return has_reader

    def is_abandoned(self, now: float) -> bool:
        if self._has_reader():
            self.last_readable = now
            return False
        sender_runs = any(pid is None or os.path.exists(f"/proc/{pid}") for pid in set(self.senders.values()))
        grace = _SECONDS_OF_GRACE_WHILE_SENDER_RUNS if sender_runs else _SECONDS_OF_GRACE
        return now - self.last_readable > grace


class _Shelf:
    """The files in transit and those parked, with one descriptor for each."""

    def __init__(self, room: int, is_linux: bool) -> None:
        self._room, self._is_linux = room, is_linux
        self._held: dict[bytes, tuple[int, set[bytes]]] = {}  # by key, with the tickets that are due
        self._parked: dict[bytes, int] = {}
        self._pipes: dict[int, _Pipe] = {}  # by inode
        self._routes: dict[bytes, int] = {}  # each ticket's pipe
        self._next_sweep = 0.0

    def answer(self, client: socket.socket) -> None:
        request, given = receive(client, 64, 2)
        verb, key, ticket = request[:1], request[1 : 1 + KEY_BYTES], request[1:]
        has_room = len(self._held) + len(self._parked) + len(self._pipes) < self._room
        try:
            if verb == DEPOSIT and given and has_room:
                self._deposit(ticket, client, *given)
                send(client, YES)
            elif verb == CLAIM and key in self._held and ticket in self._held[key][1]:
                send(client, YES, self._held[key][0])
                self._cancel(ticket)
            elif verb == PARK and given and has_room:
                if key not in self._parked:
                    self._parked[key] = _reopened(given[0], os.O_RDWR)
                send(client, YES)
            elif verb == REOPEN and key in self._parked:
                given.append(_reopened(self._parked[key], os.O_RDWR))
                send(client, YES, given[-1])
            else:
                send(client, NO)
        finally:
            for descriptor in given:
                os.close(descriptor)

    def _deposit(
        self, ticket: bytes, sender: socket.socket, descriptor: int, pipe: int | None = None
    ) -> None:
        if ticket[:KEY_BYTES] not in self._held:
            self._held[ticket[:KEY_BYTES]] = os.dup(descriptor), set()
        self._held[ticket[:KEY_BYTES]][1].add(ticket)
        if pipe is not None:
            with contextlib.suppress(OSError):  # a pipe that cannot be watched counts as open
                if (inode := os.fstat(pipe).st_ino) not in self._pipes:
                    self._pipes[inode] = _Pipe(pipe, self._is_linux)
                self._pipes[inode].senders[ticket] = _peer(sender)[0] if self._is_linux else None
                self._routes[ticket] = inode

    def _cancel(self, ticket: bytes) -> None:
        due = self._held[ticket[:KEY_BYTES]][1]
        due.remove(ticket)
        if not due:
            os.close(self._held.pop(ticket[:KEY_BYTES])[0])
        if (inode := self._routes.pop(ticket, None)) is not None:
            del self._pipes[inode].senders[ticket]
            if not self._pipes[inode].senders:
                os.close(self._pipes.pop(inode).path)

    def sweep(self) -> None:
        """Lets go of the messages that nobody can read, and of the parked files that nobody maps."""
        now, work_before = time.monotonic(), time.process_time()
        if now < self._next_sweep:
            return
        for pipe in list(self._pipes.values()):
            with contextlib.suppress(OSError):
                for ticket in list(pipe.senders) if pipe.is_abandoned(now) else ():
                    self._cancel(ticket)
        for key, descriptor in list(self._parked.items()):
            with contextlib.suppress(BlockingIOError):  # a lock lasts as long as a mapping made under it
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.close(self._parked.pop(key))
        self._next_sweep = now + (time.process_time() - work_before) / _MOST_SHARE_OF_TIME_FOR_SWEEPS


def _serve(listener: socket.socket, owner_runs: Callable[[], bool], is_linux: bool) -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        limit = _MOST_FILES_ON_MACOS if most == resource.RLIM_INFINITY else most
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, most))
    shelf = _Shelf(max(os.sysconf("SC_OPEN_MAX") - _SPARE_DESCRIPTORS, 1), is_linux)
    clients: dict[int, socket.socket] = {}
    events = select.poll()
    while owner_runs():
        shelf.sweep()
        events.register(listener, select.POLLIN if len(clients) < _MOST_CLIENTS else 0)
        for ready, _ in events.poll(_MILLISECONDS_BETWEEN_CHECKS):
            with contextlib.suppress(OSError, RuntimeError):  # one client's trouble is not the others'
                if ready in clients:
                    events.unregister(ready)
                    with clients.pop(ready) as client:
                        # Outside Linux the socket's folder keeps other users out.
                        if not is_linux or is_same_user(client) or os.geteuid() == 0:
                            shelf.answer(client)
                else:
                    client = listener.accept()[0]
                    clients[client.fileno()] = client
                    events.register(client, select.POLLIN)


def _main(listener: socket.socket, owner: int) -> None:
    """On Linux the address is abstract, and `owner` an open /proc/PID/stat. Elsewhere it is the id itself."""
    if isinstance(address := listener.getsockname(), bytes):
        _serve(listener, lambda: parent_if_running(owner) is not None, True)
    else:
        _serve(listener, lambda: is_running(owner), False)
        os.unlink(address)


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)  # sent to a whole job, which may handle them and go on
    os.chdir("/")
    if os.fork() == 0:  # so that nobody has to wait for it
        _main(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]))
    os._exit(0)
