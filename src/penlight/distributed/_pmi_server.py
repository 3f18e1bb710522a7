"""Stands in for `mpiexec`, for ranks that were started some other way.

MPICH asks its launcher who the other ranks are over PMI-1, a protocol of `key=value` lines, and this program
answers. Rank 0 runs it as a process, because `MPI_Init` holds the GIL. It ends with the last rank.

Each rank connects twice. On the first connection it says `join RANK SIZE HOST`, is told `start NODES` or
`error REASON`, and from then on hears `gone RANK` whenever a rank ends. On the second it says `pmi`, and
hands the socket to MPICH.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import socket
import sys
import threading
from typing import NoReturn, TextIO

JOB_NAME = f"penlight_{os.urandom(8).hex()}"
FIXED_REPLIES = {
    "init": "response_to_init rc=0 pmi_version=1 pmi_subversion=1",
    "get_maxes": "maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=1024",
    "get_appnum": "appnum rc=0 appnum=0",
    "get_my_kvsname": f"my_kvsname rc=0 kvsname={JOB_NAME}",
    "finalize": "finalize_ack rc=0",
}


def say(connection: socket.socket, line: str) -> None:
    with contextlib.suppress(OSError):
        connection.sendall(f"{line}\n".encode())


def end() -> NoReturn:
    """Removes the file of a job that died while MPI was starting. MPICH names it by an FNV-1a hash."""
    digest = 0x811C9DC5
    for byte in JOB_NAME.encode():
        digest = (digest ^ byte) * 0x01000193 % 2**32
    with contextlib.suppress(OSError):
        os.unlink(f"/dev/shm/mpich_shm_{digest:x}_0")
    os._exit(0)


class Server:
    def __init__(self, listener: socket.socket, size: int) -> None:
        self.listener, self.size = listener, size
        self.lock = threading.Lock()
        self.ranks: dict[int, socket.socket] = {}
        self.hosts: dict[int, tuple[str, str]] = {}
        self.values: dict[str, str] = {}
        self.barrier = threading.Barrier(size)
        self.pmi_connections = itertools.count(1)

    def accept_all(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self.serve, args=self.listener.accept()).start()

    def serve(self, connection: socket.socket, address: tuple[str, int]) -> None:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with connection, connection.makefile(errors="replace") as lines, contextlib.suppress(OSError):
            match lines.readline(1024).split():
                case ["join", rank, size, host] if rank.isdecimal() and size.isdecimal():
                    self.watch(connection, int(rank), int(size), (host, address[0]))
                case ["pmi"]:
                    self.answer(connection, lines)

    def fail(self, reason: str, *others: socket.socket) -> None:
        for connection in (*self.ranks.values(), *others):
            say(connection, f"error {reason}")
        end()

    def start(self) -> None:
        numbers: dict[tuple[str, str], int] = {}
        nodes = [numbers.setdefault(self.hosts[rank], len(numbers)) for rank in range(self.size)]
        runs = ",".join(f"({node},1,{len(list(run))})" for node, run in itertools.groupby(nodes))
        self.values["PMI_process_mapping"] = f"(vector,{runs})"
        for connection in self.ranks.values():
            say(connection, f"start {len(numbers)}")

    def watch(self, connection: socket.socket, rank: int, size: int, host: tuple[str, str]) -> None:
        with self.lock:
            if len(self.hosts) == self.size:
                return say(connection, "error another job has this address")
            if size != self.size:
                self.fail(f"rank {rank} has a world size of {size}, but rank 0 has {self.size}", connection)
            if rank in self.ranks:
                self.fail(f"two processes claim rank {rank}", connection)
            self.ranks[rank], self.hosts[rank] = connection, host
            if len(self.hosts) == self.size:
                self.start()
        with contextlib.suppress(OSError):
            connection.recv(1)
        with self.lock:
            del self.ranks[rank]
            if len(self.hosts) < self.size:
                self.fail(f"rank {rank} left before ranks {sorted({*range(size)} - {*self.hosts})} came")
            if not self.ranks:
                end()
            self.barrier.abort()
            for other in self.ranks.values():
                say(other, f"gone {rank}")

    def answer(self, connection: socket.socket, lines: TextIO) -> None:
        if next(self.pmi_connections) == self.size:
            with contextlib.suppress(OSError):  # everyone is in, so the port is given up
                self.listener.shutdown(socket.SHUT_RDWR)
            self.listener.close()
        for line in lines:
            fields = dict(word.partition("=")[::2] for word in line.split())
            command, key = fields.get("cmd", ""), fields.get("key", "")
            if command == "put":
                self.values[key] = fields.get("value", "")
                reply = "put_result rc=0"
            elif command == "get":
                reply = "get_result " + (f"rc=0 value={self.values[key]}" if key in self.values else "rc=1")
            elif command == "barrier_in":
                try:
                    self.barrier.wait()
                except threading.BrokenBarrierError:
                    return
                reply = "barrier_out rc=0"
            elif command in FIXED_REPLIES:
                reply = FIXED_REPLIES[command]
            else:
                return
            say(connection, f"cmd={reply}")


if __name__ == "__main__":
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # rank 0's parent may be waiting for a pipe to close
    Server(socket.socket(fileno=0), int(sys.argv[1])).accept_all()
