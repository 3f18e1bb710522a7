"""Ends a process when its parent ends, with no thread to watch for that."""

from __future__ import annotations

import fcntl
import os
import select
import signal


def signal_on_close(pipe: int, number: signal.Signals) -> None:
    """Has the kernel send this process a signal once the last writer of an idle `pipe` has closed it.

    PR_SET_PDEATHSIG would not do: it fires when the parent's thread ends, and a fork server is the parent.
    """
    fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(pipe, fcntl.F_SETSIG, number)
    fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
    closed_already = select.poll()
    closed_already.register(pipe, select.POLLHUP)
    if closed_already.poll(0):
        signal.raise_signal(number)


def signal_name(exit_code: int) -> str | None:
    """The signal that a negative exit code stands for."""
    if exit_code >= 0:
        return None
    return next((each.name for each in signal.Signals if each == -exit_code), f"signal {-exit_code}")


def describe_exit(exit_code: int) -> str:
    name = signal_name(exit_code)
    return f"was killed by {name}" if name else f"ended with exit code {exit_code}"
