"""How ranks that no MPI launcher started find each other: at rank 0's address, or through a file."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import SplitResult

from penlight.distributed._types import DistNetworkError, DistStoreError

RETRY_SECONDS = 0.02
SERVER = os.path.join(os.path.dirname(__file__), "_pmi_server.py")


@dataclass
class Meeting:
    """The two connections that `_pmi_server.py` describes."""

    news: socket.socket
    pmi: socket.socket
    nodes: int


def _address(url: SplitResult) -> tuple[str, int]:
    if url.scheme == "tcp":
        if not url.hostname or not url.port:
            raise ValueError(f"init_method needs the form tcp://HOST:PORT, but got {url.geturl()!r}")
        return url.hostname, url.port
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT", "")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise ValueError(
            f"the ranks meet at MASTER_ADDR and MASTER_PORT, which are {host!r} and {port!r}; set both, or "
            "start the program with `penlight run --nproc N` or mpiexec"
        )
    return host, int(port)


def _listen(host: str, port: int) -> socket.socket:
    try:
        choices = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(choices, key=lambda choice: choice[0] != socket.AF_INET)
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise DistNetworkError(f"rank 0 cannot listen on {host}:{port}: {error}") from None


def _start_server(listener: socket.socket, size: int) -> None:
    os.posix_spawn(
        sys.executable,
        [sys.executable, "-I", "-S", SERVER, str(size)],
        os.environ,
        file_actions=[
            (os.POSIX_SPAWN_DUP2, listener.fileno(), 0),
            *((os.POSIX_SPAWN_OPEN, stream, os.devnull, os.O_WRONLY, 0) for stream in (1, 2)),
        ],
        setsigmask=[signal.SIGINT, signal.SIGTERM, signal.SIGHUP],  # it outlives the ranks, to tidy up
    )


def _published_address(file: Path) -> tuple[str, int]:
    host, port = file.read_text().split()
    if host != socket.gethostname():
        raise DistNetworkError(f"file:// joins ranks on one machine, but rank 0 is on {host}; use tcp://")
    return "127.0.0.1", int(port)


def _connect(place: tuple[str, int] | Path, deadline: float) -> socket.socket:
    while True:
        try:
            address = _published_address(place) if isinstance(place, Path) else place
            return socket.create_connection(address, max(deadline - time.monotonic(), RETRY_SECONDS))
        except (OSError, ValueError) as error:  # rank 0 may not be there yet
            if time.monotonic() > deadline:
                raise DistNetworkError(f"timed out looking for rank 0 at {place}: {error}") from None
        time.sleep(RETRY_SECONDS)


def _await_start(news: socket.socket, size: int, deadline: float) -> int:
    news.settimeout(max(deadline - time.monotonic(), RETRY_SECONDS))
    try:
        with news.makefile("rb", buffering=0) as lines:
            word, _, rest = lines.readline(1024).decode(errors="replace").strip().partition(" ")
    except TimeoutError:
        raise DistStoreError(f"timed out waiting for all {size} ranks to call init_process_group") from None
    except OSError:
        word = ""
    if word != "start":
        reason = rest if word == "error" else "rank 0 has gone, or another program has its address"
        raise DistStoreError(f"the job cannot start: {reason}")
    return int(rest)


def meet(url: SplitResult, rank: int, size: int, seconds: float) -> Meeting:
    """Returns once all the ranks have called it."""
    deadline = time.monotonic() + seconds
    place = Path(url.netloc + url.path) if url.scheme == "file" else _address(url)
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as at_end:
        if rank == 0:
            listener = at_end.enter_context(
                _listen(*(("127.0.0.1", 0) if isinstance(place, Path) else place))
            )
            if isinstance(place, Path):
                place.write_text(f"{socket.gethostname()} {listener.getsockname()[1]}\n")
                at_end.callback(place.unlink, missing_ok=True)
        news = on_failure.enter_context(_connect(place, deadline))
        address = news.getpeername()[:2]
        news.sendall(f"join {rank} {size} {socket.gethostname()}\n".encode())
        if rank == 0:  # only now, so that the server always has a rank whose end it can see
            _start_server(listener, size)
            listener.close()
        nodes = _await_start(news, size, deadline)
        pmi = socket.create_connection(address, None)
        pmi.sendall(b"pmi\n")
        news.setblocking(False)
        on_failure.pop_all()
    return Meeting(news, pmi, nodes)
