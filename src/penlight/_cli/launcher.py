"""Starts this machine's ranks of a job, and ends them together: for `penlight run --nproc N` and torchrun.

Each rank leads a process group, so that what it has started ends with it. The ranks find each other by
themselves, from the variables that torchrun would set.
"""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from penlight._cli import UsageError
from penlight._cli.ranks import share_cores
from penlight._platform import IS_WINDOWS
from penlight._platform.processes import STOP_SIGNALS, describe_exit, exit_code_of

GRACE_SECONDS = 5.0  # between asking the ranks to stop and killing them
POLL_SECONDS = 0.02
STAND_DOWN = b"done"


class Outcome(NamedTuple):
    status: int = 0
    cause: str = ""
    is_final: bool = False  # whether the job is not to be started again


def _signal_groups(groups: list[int], number: int) -> list[int]:
    """Signals the process groups, and returns those that still have members."""
    alive = []
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            alive.append(group)
    return alive


def _stop(groups: list[int], number: int, be_patient: Callable[[], bool], grace: float) -> None:
    deadline = time.monotonic() + grace
    groups = _signal_groups(groups, number)
    while groups and be_patient() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
        groups = _signal_groups(groups, 0)
    _signal_groups(groups, signal.SIGKILL)


def _start_guard() -> tuple[int, int]:
    """A process that stops the ranks if the launcher is killed, and the pipe for their ids."""
    reader, writer = os.pipe()
    if pid := os.fork():
        os.close(reader)
        return pid, writer
    try:
        os.setsid()
        os.dup2(reader, 0)
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))  # other machines wait for the launcher's sockets to close
        with open(0, "rb") as pipe:
            words = pipe.read().split()
        if STAND_DOWN not in words:
            _stop(list(map(int, words)), signal.SIGTERM, lambda: True, GRACE_SECONDS)
    finally:
        os._exit(0)


def environments(sizes: list[int], node: int, host: str, port: int, **extra: object) -> list[dict[str, str]]:
    """The variables of each rank on one of the machines, which have these numbers of ranks."""
    inherited = {  # under an MPI launcher too, this job is one of its own
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PMI_", "PMIX_", "OMPI_COMM_"))
    }
    shared: dict[str, object] = {"MASTER_ADDR": host, "MASTER_PORT": port, "LOCAL_WORLD_SIZE": sizes[node]}
    shared |= {"WORLD_SIZE": sum(sizes), "ROLE_WORLD_SIZE": sum(sizes), "ROLE_NAME": "default"}
    shared |= {"GROUP_RANK": node, "GROUP_WORLD_SIZE": len(sizes), "TORCHELASTIC_RUN_ID": os.getpid()}
    shared |= {"TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_MAX_RESTARTS": 0, **extra}
    first = sum(sizes[:node])
    own = ({"LOCAL_RANK": at, "RANK": first + at, "ROLE_RANK": first + at} for at in range(sizes[node]))
    return [inherited | {name: str(value) for name, value in {**shared, **each}.items()} for each in own]


@contextlib.contextmanager
def free_port() -> Iterator[int]:
    with socket.socket() as reserved:  # bound but not listening, it keeps the port for rank 0
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


class Ranks(contextlib.ExitStack):
    """Within the block, signals are noted for `wait`. No rank is running after it."""

    def __init__(self, grace: float = GRACE_SECONDS, handled: Sequence[int] = STOP_SIGNALS) -> None:
        super().__init__()
        self._grace, self._handled = grace, handled
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self._signals: list[int] = []

    def __enter__(self) -> Ranks:
        if IS_WINDOWS:
            raise UsageError("penlight cannot start ranks on Windows; use WSL")
        guard, self._pipe = _start_guard()
        self.callback(os.waitpid, guard, 0)
        self.callback(os.close, self._pipe)
        self.callback(os.write, self._pipe, STAND_DOWN)
        for number in self._handled if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                before = signal.signal(number, lambda number, frame: self._signals.append(number))
                self.callback(signal.signal, number, before)
        self.callback(self._stop)
        return self

    def start(self, command: list[str], env: Mapping[str, str], **streams: Any) -> subprocess.Popen[bytes]:
        def enlist() -> None:
            os.write(self._pipe, b"%d\n" % os.getpid())

        process = subprocess.Popen(command, env=env, start_new_session=True, preexec_fn=enlist, **streams)
        return self._processes.setdefault(env["RANK"], process)

    def wait(self, elsewhere: Callable[[bool], Outcome | None] | None = None) -> Outcome:
        """Until every rank succeeds, or a failure or a signal comes.

        `elsewhere` is told whether all the ranks here have succeeded, and gives the outcome if it can.
        """
        while not self._signals:
            codes = {rank: exit_code_of(process) for rank, process in self._processes.items()}
            for rank, code in codes.items():
                if code:
                    return Outcome(code if code > 0 else 128 - code, f"rank {rank} {describe_exit(code)}")
            is_done = None not in codes.values()
            if outcome := elsewhere(is_done) if elsewhere else Outcome() if is_done else None:
                while not outcome.status and self._processes:  # what they have left running may go on
                    self._processes.popitem()[1].wait()
                return outcome
            time.sleep(POLL_SECONDS)
        return Outcome(128 + self._signals[0], f"got {signal.Signals(self._signals[0]).name}", True)

    def _stop(self) -> None:
        def be_patient() -> bool:
            for process in self._processes.values():
                process.poll()
            return len(self._signals) < 2

        groups = [process.pid for process in self._processes.values()]
        _stop(groups, self._signals[0] if self._signals else signal.SIGTERM, be_patient, self._grace)
        for process in self._processes.values():
            process.wait()


def launch(count: int, command: list[str]) -> int:
    """Runs `count` ranks of `command`, and returns the job's status."""
    from penlight.distributed._types import require_extra

    try:
        require_extra()
    except RuntimeError as error:
        raise UsageError(f"--nproc: {error}") from None
    share_cores(count)
    with Ranks() as ranks, free_port() as port:
        for env in environments([count], 0, "127.0.0.1", port):
            ranks.start(command, env)
        status, cause, _ = ranks.wait()
    if status:
        print(f"penlight run: {cause}, so the job was stopped", file=sys.stderr)
    return status
