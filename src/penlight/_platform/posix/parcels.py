"""Leaves descriptors with a keeper (see keeper.py), which it starts if need be, and fetches them again."""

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

from penlight._platform import IS_LINUX
from penlight._platform.posix import keeper
from penlight._platform.shared_memory import FIRST_PID, LOCK

_MOST_ATTEMPTS = 100


def _parent_if_running(pid: int) -> int | None:
    if not IS_LINUX:  # its parent cannot be learned, so it stands for that too
        return pid if keeper.is_running(pid) else None
    with (
        contextlib.suppress(FileNotFoundError, ProcessLookupError),
        open(f"/proc/{pid}/stat", "rb", 0) as status,
    ):
        return keeper.parent_if_running(status.fileno())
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
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    connection.setblocking(True)  # whatever the program's default timeout
    return connection


def _place() -> bytes:
    """How a keeper's address starts. On Linux it is abstract, so no file stands for it."""
    if IS_LINUX:
        return b"\0penlight-"
    folder = f"/tmp/penlight-{os.geteuid()}"  # an address has 104 bytes, too few for macOS's own TMPDIR
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)
    if (status := os.lstat(folder)).st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(f"cannot send a tensor, because {folder} is open to other users; remove it")
    return f"{folder}/".encode()


def _start_keeper(address: bytes, owner: int) -> bool:
    """False if the address is taken, or the owner has just ended."""
    with LOCK, _new_socket() as listener, contextlib.ExitStack() as at_end:
        passed = [listener.fileno()]
        try:
            listener.bind(address)
            if IS_LINUX:
                passed.append(owner := os.open(f"/proc/{owner}/stat", os.O_RDONLY))
                at_end.callback(os.close, owner)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.ENOENT, errno.ESRCH):
                raise
            return False
        listener.listen(socket.SOMAXCONN)
        command = [get_executable(), "-I", "-S", keeper.__file__, str(listener.fileno()), str(owner)]
        quiet = subprocess.DEVNULL
        try:
            subprocess.run(command, pass_fds=passed, stdin=quiet, stdout=quiet, stderr=quiet, check=True)
        except subprocess.CalledProcessError as error:
            raise RuntimeError(f"cannot send a tensor, because {error.cmd} failed to start") from error
        return True


def _ask(address: bytes, request: bytes, *descriptors: int) -> tuple[bytes, list[int]]:
    """The keeper's answer, which is empty if no keeper is there."""
    with contextlib.suppress(ConnectionError, FileNotFoundError), _new_socket() as connection:
        connection.connect(address)
        if IS_LINUX and not keeper.is_same_user(connection):
            raise PermissionError("tensors are shared only among the processes of one user")
        keeper.send(connection, request, *descriptors)
        return keeper.receive(connection, 1, 1)
    return b"", []


def _leave(request: bytes, *descriptors: int) -> bytes:
    """Makes the request of a keeper that has room, and returns its address."""
    secret = hashlib.sha256(multiprocessing.current_process().authkey).hexdigest()[:24]
    failures, number = itertools.count(1), 0
    while True:
        owner = _owner()
        address = _place() + f"{secret}-{owner}-{number}".encode()
        answer = _ask(address, request, *descriptors)[0]
        if answer == keeper.YES:
            return address
        if answer == keeper.NO:  # it is at its own limit on open files
            number += 1
        elif next(failures) < _MOST_ATTEMPTS:
            if not _start_keeper(address, owner):
                time.sleep(0.01)  # another process may be starting it
                number += not IS_LINUX  # or a keeper that was killed has left its file
        else:
            raise RuntimeError("cannot send a tensor, because the process that would hold it does not answer")


def deposit(key: bytes, descriptor: int, pipe: int | None, is_queue: bool) -> tuple[bytes, bytes]:
    ticket, watched = (
        key + os.urandom(keeper.KEY_BYTES),
        [pipe] if (IS_LINUX or is_queue) and pipe is not None else [],
    )
    return _leave(keeper.DEPOSIT + ticket, descriptor, *watched), ticket


def park(key: bytes, descriptor: int) -> Callable[[], int | None] | None:
    """Has a keeper hold a file for as long as this opening of it is mapped."""
    if not IS_LINUX:
        return None
    fcntl.flock(descriptor, fcntl.LOCK_SH)
    address = _leave(keeper.PARK + key, descriptor)
    return lambda: _fetch(address, keeper.REOPEN + key)


def claim(address: bytes, ticket: bytes) -> int | None:
    return _fetch(address, keeper.CLAIM + ticket)


def _fetch(address: bytes, request: bytes) -> int | None:
    return next(iter(_ask(address, request)[1]), None)
