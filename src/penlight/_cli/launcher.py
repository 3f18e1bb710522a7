"""`penlight run --nproc N`: starts the ranks of a job on this machine, and ends them together.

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
import time
from collections.abc import Callable

from penlight._cli import UsageError
from penlight._cli.ranks import share_cores
from penlight.multiprocessing._lifeline import describe_exit

GRACE_SECONDS = 5.0  # between asking the ranks to stop and killing them
POLL_SECONDS = 0.02
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
STAND_DOWN = b"done"


def _signal_groups(groups: list[int], number: int) -> list[int]:
    """Signals the process groups, and returns those that still have members."""
    alive = []
    for group in groups:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, number)
            alive.append(group)
    return alive


def _stop(groups: list[int], number: int, be_patient: Callable[[], bool]) -> None:
    deadline = time.monotonic() + GRACE_SECONDS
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
        os.close(writer)
        with open(reader, "rb") as pipe:
            words = pipe.read().split()
        if STAND_DOWN not in words:
            _stop(list(map(int, words)), signal.SIGTERM, lambda: True)
    finally:
        os._exit(0)


def _environment(rank: int, count: int, port: int) -> dict[str, str]:
    ours = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count}
    ours |= {"GROUP_RANK": 0, "GROUP_WORLD_SIZE": 1, "ROLE_RANK": rank, "ROLE_WORLD_SIZE": count}
    ours |= {
        "TORCHELASTIC_RUN_ID": os.getpid(),
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    inherited = {  # under an MPI launcher too, this job is one of its own
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("PMI_", "PMIX_", "OMPI_COMM_"))
    }
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    return inherited | address | {name: str(value) for name, value in ours.items()}


def _exit_code(pid: int) -> int | None:
    """Leaves the process unreaped, so that no other can take its id while the job runs."""
    end = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    return end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)


def _supervise(ranks: list[subprocess.Popen[bytes]], signals: list[int]) -> int:
    """Waits for every rank to succeed, or else for a failure or a signal, and stops them all."""
    while True:
        codes = [_exit_code(rank.pid) for rank in ranks]
        if all(code == 0 for code in codes):
            return max(rank.wait() for rank in ranks)
        if signals or any(codes):
            break
        time.sleep(POLL_SECONDS)
    if signals:
        number, status = signals[0], 128 + signals[0]
        cause = f"got {signal.Signals(number).name}"
    else:
        culprit, code = next((at, code) for at, code in enumerate(codes) if code)
        number, status = signal.SIGTERM, code if code > 0 else 128 - code
        cause = f"rank {culprit} {describe_exit(code)}"

    def be_patient() -> bool:
        for rank in ranks:
            rank.poll()
        return len(signals) < 2

    _stop([rank.pid for rank in ranks], number, be_patient)
    for rank in ranks:
        rank.wait()
    print(f"penlight run: {cause}, so the job was stopped", file=sys.stderr)
    return status


def launch(count: int, command: list[str]) -> int:
    """Runs `count` ranks of `command`, and returns the job's status."""
    from penlight.distributed._types import require_extra

    try:
        require_extra()
    except RuntimeError as error:
        raise UsageError(f"--nproc: {error}") from None
    share_cores(count)
    guard, pipe = _start_guard()
    signals: list[int] = []
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, lambda number, frame: signals.append(number))

    def enlist() -> None:
        os.write(pipe, b"%d\n" % os.getpid())

    with socket.socket() as reserved:  # bound but not listening, it keeps the port for rank 0
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        port = reserved.getsockname()[1]
        ranks = [
            subprocess.Popen(
                command, env=_environment(rank, count, port), start_new_session=True, preexec_fn=enlist
            )
            for rank in range(count)
        ]
        status = _supervise(ranks, signals)
    os.write(pipe, STAND_DOWN)
    os.close(pipe)
    os.waitpid(guard, 0)
    return status
