"""How ranks that no MPI launcher started find each other: at rank 0's address, or through a file or store."""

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

from penlight.distributed._listening import RETRY_SECONDS, connect, listen, spans_machines
from penlight.distributed._stores import PrefixStore, Store
from penlight.distributed._tcp_store import TCPStore
from penlight.distributed._types import DistNetworkError, DistStoreError

LOOPBACK = "127.0.0.1"
NOTICE_KEY = "penlight/rank 0"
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


def _read_notice(place: Path | Store) -> tuple[str, int]:
    text = place.read_text() if isinstance(place, Path) else place._ask("peek", NOTICE_KEY) or ""
    machine, host, port = text.split()
    if host == LOOPBACK and machine != socket.gethostname():
        raise DistNetworkError(f"rank 0 is on {machine}, and listens on loopback; use tcp:// or a TCPStore")
    return host, int(port)


def _post_notice(place: Path | Store, at_end: contextlib.ExitStack) -> socket.socket:
    """Listens on a free port, and leaves its address where the other ranks will look."""
    store = place
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    host = store.host if isinstance(store, TCPStore) else LOOPBACK
    listener = at_end.enter_context(listen(host, 0, spans_machines()))
    notice = f"{socket.gethostname()} {host} {listener.getsockname()[1]}\n"
    if isinstance(place, Path):
        place.write_text(notice)
        at_end.callback(place.unlink, missing_ok=True)
    else:
        place.set(NOTICE_KEY, notice)
    return listener


def meet(url: SplitResult | Store, rank: int, size: int, seconds: float) -> Meeting:
    """Returns once all the ranks have called it."""
    deadline = time.monotonic() + seconds
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as at_end:
        if isinstance(url, Store) or url.scheme == "file":
            place = url if isinstance(url, Store) else Path(url.netloc + url.path)
            if rank == 0:
                listener = _post_notice(place, at_end)
            news = connect(lambda: _read_notice(place), deadline, f"rank 0 at {place}")
        else:
            host, port = _address(url)
            if rank == 0:
                listener = at_end.enter_context(listen(host, port, spans_machines()))
            news = connect(lambda: (host, port), deadline, f"rank 0 at {host}:{port}")
        on_failure.enter_context(news)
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
