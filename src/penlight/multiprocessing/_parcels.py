"""Leaves descriptors with a keeper (see _keeper.py), which it starts if need be, and fetches them again."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import itertools
import multiprocessing
import os
import socket
import subprocess
import time
from collections.abc import Callable
from multiprocessing.spawn import get_executable

from penlight._platform.shared_memory import FIRST_PID, LOCK
from penlight.multiprocessing import _keeper

_MOST_ATTEMPTS = 100


def _parent_if_running(pid: int) -> int | None:
    with (
        contextlib.suppress(FileNotFoundError, ProcessLookupError),
        open(f"/proc/{pid}/stat", "rb", 0) as status,
    ):
        return _keeper.parent_if_running(status.fileno())
    return None


def _owner() -> int:
    """The program's first process, or the oldest ancestor that still runs. A keeper lives as long as that."""
    parent = multiprocessing.parent_process()
    owner, elder = os.getpid(), (parent and parent.pid) or FIRST_PID
    for _ in range(len(multiprocessing.current_process()._identity) or 1):
        if elder == owner or (next_elder := _parent_if_running(elder)) is None:
            break
        owner, elder = elder, next_elder
    return owner


def _new_socket() -> socket.socket:
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.setblocking(True)  # whatever the program's default timeout
    return connection


def _start_keeper(address: bytes, owner: int) -> None:
    with LOCK, _new_socket() as listener:
        try:
            listener.bind(address)
            status = os.open(f"/proc/{owner}/stat", os.O_RDONLY)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.ENOENT, errno.ESRCH):
                raise
            time.sleep(0.01)  # another process is starting the keeper, or the owner has just ended
            return
        try:
            listener.listen(socket.SOMAXCONN)
            passed = (listener.fileno(), status)
            command = [get_executable(), "-I", "-S", _keeper.__file__, *map(str, passed)]
            quiet = subprocess.DEVNULL
            subprocess.run(command, pass_fds=passed, stdin=quiet, stdout=quiet, stderr=quiet, check=True)
        except subprocess.CalledProcessError as error:
            raise RuntimeError(f"cannot send a tensor, because {error.cmd} failed to start") from error
        finally:
            os.close(status)


def _ask(address: bytes, request: bytes, *descriptors: int) -> tuple[bytes, int | None]:
    """The keeper's answer, which is empty if no keeper is there."""
    with contextlib.suppress(ConnectionError), _new_socket() as connection:
        connection.connect(address)
        if not _keeper.is_same_user(connection):
            raise PermissionError("tensors are shared only among the processes of one user")
        _keeper.send(connection, request, *descriptors)
        return _keeper.receive(connection)
    return b"", None


def _leave(request: bytes, *descriptors: int) -> bytes:
    """Makes the request of a keeper that has room, and returns its address."""
    secret = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    failures, number = itertools.count(1), 0
    while True:
        owner = _owner()
        address = f"\0penlight-{secret}-{owner}-{number}".encode()  # abstract, so no file stands for it
        answer = _ask(address, request, *descriptors)[0]
        if answer == _keeper.YES:
            return address
        if answer == _keeper.NO:  # it is at its own limit on open files
            number += 1
        elif next(failures) < _MOST_ATTEMPTS:
            _start_keeper(address, owner)
        else:
            raise RuntimeError("cannot send a tensor, because the process that would hold it does not answer")


def deposit(key: bytes, descriptor: int, pipe: int | None) -> tuple[bytes, bytes]:
    """Leaves a copy of the descriptor for one `claim`, and returns that call's arguments.

    `pipe` is to carry them. Once nobody can read from it, the keeper lets go.
    """
    ticket = key + os.urandom(_keeper.KEY_BYTES)
    return _leave(_keeper.DEPOSIT + ticket, descriptor, *([] if pipe is None else [pipe])), ticket


def park(key: bytes, descriptor: int) -> Callable[[], int]:
    """Has a keeper hold a file for as long as this opening of it is mapped. The result opens it again."""
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    address = _leave(_keeper.PARK + key, descriptor)
    return lambda: _fetch(address, _keeper.REOPEN + key)


def claim(address: bytes, ticket: bytes) -> int:
    """A descriptor that `deposit` left. The caller closes it."""
    return _fetch(address, _keeper.CLAIM + ticket)


def _fetch(address: bytes, request: bytes) -> int:
    descriptor = _ask(address, request)[1]
    if descriptor is None:
        raise RuntimeError(
            "a tensor's shared memory is gone: it was received already, its queue was closed, its program has"
            " ended, or it was sent from another machine;"
            " use pickle.dumps() or save() to send the values themselves"
        )
    return descriptor
