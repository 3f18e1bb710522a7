"""Runs one function in several processes, which succeed or fail together."""

from __future__ import annotations

import contextlib
import multiprocessing
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

from penlight._platform.processes import describe_exit, signal_name, signal_on_close

_SECONDS_TO_TERMINATE = 30.0
_LONGEST_REPORT = 60_000  # bytes; it has to fit in a pipe that nobody reads until the process has ended


class ProcessException(Exception):
    """One of the processes failed: the one of rank `error_index`."""

    def __init__(self, msg: str, error_index: int, error_pid: int) -> None:
        super().__init__(msg)
        self.msg, self.error_index, self.error_pid = msg, error_index, error_pid
        self.pid = error_pid

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid)


class ProcessRaisedException(ProcessException):
    """The function raised an exception. The message has its traceback."""


class ProcessExitedException(ProcessException):
    """The process was killed, or exited with a code other than zero."""

    def __init__(
        self, msg: str, error_index: int, error_pid: int, exit_code: int, signal_name: str | None = None
    ) -> None:
        super().__init__(msg, error_index, error_pid)
        self.exit_code, self.signal_name = exit_code, signal_name

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.msg, self.error_index, self.error_pid, self.exit_code, self.signal_name)


def _run_rank(fn: Callable[..., object], rank: int, args: Iterable[Any], report: Connection) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # An interrupt lets `finally` blocks run, but a job in the background of a shell ignores it.
    ignored = signal.getsignal(signal.SIGINT) == signal.SIG_IGN
    try:
        signal_on_close(parent.sentinel, signal.SIGTERM if ignored else signal.SIGINT)
        fn(rank, *args)
    except KeyboardInterrupt:
        pass
    except Exception:
        report.send((time.monotonic(), traceback.format_exc().encode(errors="replace")[-_LONGEST_REPORT:]))
        sys.exit(1)


class ProcessContext:
    """The processes that `start_processes` began."""

    def __init__(self, processes: Sequence[BaseProcess], reports: Sequence[Connection]) -> None:
        self.processes = list(processes)
        self.sentinels = {process.sentinel: rank for rank, process in enumerate(processes)}
        self._reports = reports

    def pids(self) -> list[int | None]:
        """The process ids, by rank."""
        return [process.pid for process in self.processes]

    def join(self, timeout: float | None = None, grace_period: float | None = None) -> bool:
        """Waits until a process ends or `timeout` has passed, and returns whether all have ended.

        If one has failed, the rest get `grace_period` seconds to end, are stopped, and this raises.
        """
        ready: list[Any] = wait(self.sentinels, timeout) if self.sentinels else []
        for rank in [self.sentinels.pop(sentinel) for sentinel in ready]:
            self.processes[rank].join()
            if self.processes[rank].exitcode:
                self._stop(grace_period)
                raise self._failure(rank)
        return not self.sentinels

    def _wait_for_all(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self.processes:
            process.join(max(deadline - time.monotonic(), 0))

    def _stop(self, grace_period: float | None) -> None:
        self._wait_for_all(grace_period or 0)
        for process in self.processes:
            process.terminate()
        self._wait_for_all(_SECONDS_TO_TERMINATE if grace_period is None else grace_period)
        for process in self.processes:
            process.kill()
            process.join()

    def _failure(self, rank: int) -> ProcessException:
        """If `rank` has raised, the first exception of all, whose process may have been slower to end."""
        reports = {}
        for each, reader in enumerate(self._reports):
            with contextlib.suppress(EOFError, OSError):
                if reader.poll():
                    reports[each] = reader.recv()
        if rank in reports:
            rank = min(reports, key=reports.__getitem__)
        pid, code = self.processes[rank].pid, self.processes[rank].exitcode
        assert pid is not None and code is not None
        if rank in reports:
            report = reports[rank][1].decode(errors="replace")
            return ProcessRaisedException(f"process {rank} raised an exception:\n{report}", rank, pid)
        message = f"process {rank} {describe_exit(code)}"
        return ProcessExitedException(message, rank, pid, code, signal_name(code))


SpawnContext = ProcessContext


def start_processes(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(rank, *args)` in `nprocs` new processes. Waits for them, or else returns their context."""
    context: Any = multiprocessing.get_context(start_method)
    processes, reports = [], []
    try:
        for rank in range(nprocs):
            reader, writer = context.Pipe(duplex=False)
            process = context.Process(target=_run_rank, args=(fn, rank, args, writer), daemon=daemon)
            with writer:
                process.start()
            processes.append(process)
            reports.append(reader)
    except BaseException:
        ProcessContext(processes, reports)._stop(None)
        raise
    started = ProcessContext(processes, reports)
    while join and not started.join():
        pass
    return None if join else started


def spawn(
    fn: Callable[..., object],
    args: Iterable[Any] = (),
    nprocs: int = 1,
    join: bool = True,
    daemon: bool = False,
    start_method: str = "spawn",
) -> ProcessContext | None:
    """Calls `fn(rank, *args)` in `nprocs` fresh interpreters, as `start_processes` does."""
    return start_processes(fn, args, nprocs, join, daemon, start_method)
