"""This process's place in MPI: starting it, hearing of ranks that have gone, and leaving."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any
from urllib.parse import SplitResult

from penlight._platform import at_fork
from penlight._platform.processes import mapped_paths
from penlight.distributed import _work
from penlight.distributed._rendezvous import Meeting, meet
from penlight.distributed._stores import Store

# A rank that is done keeps its last messages moving for LINGER_SECONDS. The others take longer than that to
# miss it, so that a launcher sees the failure that came first.
LINGER_SECONDS = 0.5
MISSED_AFTER_SECONDS = 1.5
THREAD_GRACE_SECONDS = 5.0  # for the threads of a rank that has raised
FAREWELL_TAG = 1
ONE_MACHINE = {"UCX_TLS": "self,sm", "FI_TCP_IFACE": "lo", "FI_SOCKETS_IFACE": "lo"}  # no port on a network


def _is_multiprocessing_child() -> bool:
    return "multiprocessing" in sys.modules and sys.modules["multiprocessing"].parent_process() is not None


def launcher_place() -> tuple[int, int | None] | None:
    """The rank that an MPI launcher gave this process, and the world size if it says so."""
    for names in ("PMI_RANK PMI_SIZE", "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE", "PMIX_RANK SLURM_NTASKS"):
        rank, size = map(os.environ.get, names.split())
        if rank and not _is_multiprocessing_child():
            return int(rank), int(size) if size else None
    return None


@contextlib.contextmanager
def _environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _unless_set(defaults: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in defaults.items() if name not in os.environ}


def _load_mpi() -> Any:
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc(initialize=False, finalize=False)
    try:
        with _environment(_unless_set({"UCX_DEBUG_SIGNO": "0"})):  # or SIGHUP would not end the process
            from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            'mpi4py finds no MPI library; the `mpi` extra brings one: pip install "penlight[mpi]"'
        ) from error
    return MPI


def _unlink_shared_memory() -> None:
    """MPICH keeps its file until `MPI_Finalize`, which a killed job never reaches."""
    with contextlib.suppress(OSError):
        for path in mapped_paths():
            if path.startswith("/dev/shm/mpich_shm_"):
                os.unlink(path)


def _outlive_no_error() -> None:
    """Python waits for its threads even after an uncaught exception, and the whole job would wait with it."""
    report = sys.excepthook

    def end() -> None:
        if any(not each.daemon and each is not threading.main_thread() for each in threading.enumerate()):
            with contextlib.suppress(Exception):
                sys.stdout.flush()
            os._exit(1)

    def hook(kind: Any, error: BaseException, traceback: Any) -> None:
        report(kind, error, traceback)
        if getattr(sys, "last_value", None) is error and not (sys.flags.inspect or hasattr(sys, "ps1")):
            timer = threading.Timer(THREAD_GRACE_SECONDS, end)
            timer.daemon = True
            timer.start()

    sys.excepthook = hook


class Job:
    """All the ranks. MPI starts once in a process, so this outlives `destroy_process_group`."""

    def __init__(self, url: SplitResult | Store | None, rank: int, size: int, seconds: float) -> None:
        """The ranks meet at `url`, or without one through the launcher that started them."""
        self.mpi = mpi = _load_mpi()
        self._is_ours = not mpi.Is_initialized()
        if url is not None and not (self._is_ours and mpi.get_vendor()[0] != "Open MPI"):
            raise RuntimeError(
                "ranks can meet by themselves only on MPICH, and before the program imports mpi4py.MPI; "
                f"start this one with `mpiexec -n {size} python -m penlight run script.py`"
            )
        self._meeting: Meeting | None = None if url is None else meet(url, rank, size, seconds)
        if self._is_ours:
            with _environment(self._settings(rank, size)):
                mpi.Init_thread()
        self.comm = mpi.COMM_WORLD.Dup()
        self.comm.Set_errhandler(mpi.ERRORS_RETURN)
        self.comm.Barrier()
        _unlink_shared_memory()
        self.rank, self.size = self.comm.rank, self.comm.size
        self._gone: dict[int, float] = {}  # when each was found to be so
        self._farewells: dict[int, bool] = {}  # whether each that said one had finished all its work
        self._partial_news = b""
        self._has_left = False
        atexit.register(self._leave)
        _outlive_no_error()
        at_fork(after_in_child=self._disown)
        if _is_multiprocessing_child():  # a forked one skips atexit
            from multiprocessing.util import Finalize

            Finalize(None, self._leave, exitpriority=-100)

    def _settings(self, rank: int, size: int) -> dict[str, str]:
        if self._meeting is None:
            return {}
        place = {"PMI_FD": str(self._meeting.pmi.fileno()), "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
        return place | (_unless_set(ONE_MACHINE) if self._meeting.nodes == 1 else {})

    def _hear_news(self) -> None:
        status = self.mpi.Status()
        while message := self.comm.Improbe(tag=FAREWELL_TAG, status=status):
            message.Recv(left_work := bytearray(1))
            self._farewells[status.source] = not left_work[0]
            self._gone.setdefault(status.source, time.monotonic())
        if self._meeting is None:
            return
        try:
            news = self._meeting.news.recv(4096) or b"gone 0\n"  # the server ends early only with rank 0
        except BlockingIOError:
            return
        except OSError:
            news = b"gone 0\n"
        *lines, self._partial_news = (self._partial_news + news).split(b"\n")
        for line in lines:
            self._gone.setdefault(int(line.split()[1]), time.monotonic())

    def missed(self) -> dict[int, bool]:
        """The ranks that nothing more will come from, and whether each finished its work."""
        self._hear_news()
        limit = time.monotonic() - MISSED_AFTER_SECONDS
        others = (rank for rank, since in self._gone.items() if since < limit and rank != self.rank)
        return {rank: self._farewells.get(rank, False) for rank in others}

    def _disown(self) -> None:
        self._has_left = True
        if self._meeting is not None:  # or else a worker would keep its dead rank looking alive
            self._meeting.news.close()

    def require_usable(self) -> None:
        if self._has_left:
            raise RuntimeError(
                "only a rank's own process can communicate, and only until it exits; a forked child, such "
                "as a DataLoader's worker, cannot"
            )

    def _leave(self) -> None:
        """`MPI_Finalize` waits for every rank, so it is called only where a launcher insists on it."""
        if self._has_left:
            return
        self._has_left = True
        must_go = getattr(sys, "last_value", None) is not None or self.mpi.Is_finalized()
        left_work = bytes([_work.abandon_all(0 if must_go else LINGER_SECONDS)])
        if must_go:
            return  # an uncaught exception: the launcher has to see this process end now
        others = set(range(self.size)) - {self.rank}
        dead = self._gone.keys() - self._farewells.keys()
        farewells = [self.comm.Isend(left_work, rank, FAREWELL_TAG) for rank in others - dead]
        deadline = time.monotonic() + (LINGER_SECONDS if self._meeting else float("inf"))
        while time.monotonic() < deadline:
            self._hear_news()
            if self.mpi.Request.Testall(farewells) and others <= set(self._gone):
                break
            time.sleep(_work.LONGEST_NAP)
        if self._meeting is None and self._is_ours:
            self.mpi.Finalize()
