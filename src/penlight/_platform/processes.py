"""Starts, ends and watches processes."""

from __future__ import annotations

import errno
import io
import os
import signal
import sys
import time
from typing import TYPE_CHECKING, Any, NoReturn

from penlight._platform import IS_LINUX

if TYPE_CHECKING:
    import socket
    import subprocess
    from collections.abc import Mapping

# What asks a program to stop.
STOP_SIGNALS = tuple(
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT") if hasattr(signal, name)
)
KILL: signal.Signals = getattr(signal, "SIGKILL", signal.SIGTERM)  # on Windows that one cannot be caught
_SECONDS_BETWEEN_WAKINGS = 0.1


def signal_on_close(pipe: Any, number: signal.Signals) -> None:
    """Signals the main thread once the last writer of an idle `pipe`, or of a parent's sentinel, has gone.

    Python only notes a signal that comes just before a blocking call, and then blocks. So SIGURG wakes the
    thread until its own handler has run, which is after that of a signal with a lower number.
    """
    import threading
    from multiprocessing.connection import wait

    main, woken = threading.get_ident(), list[int]()

    def watch() -> None:
        wait([pipe])
        if sys.platform == "win32":
            if number == signal.SIGINT:  # os.kill would end the process at once
                signal.raise_signal(number)
            else:
                os.kill(os.getpid(), number)
        else:
            signal.pthread_kill(main, number)
            woken.clear()
            while not woken:
                signal.pthread_kill(main, signal.SIGURG)
                time.sleep(_SECONDS_BETWEEN_WAKINGS)

    if sys.platform != "win32":
        signal.signal(signal.SIGURG, lambda waking, _: woken.append(waking))
    threading.Thread(target=watch, daemon=True).start()


def kill_on_close(pipe: Any) -> None:
    """Kills this process once the last writer of an idle `pipe` has gone.

    On Linux the kernel does it, whatever holds the GIL. PR_SET_PDEATHSIG would not do: it fires when the
    parent's thread ends, and a fork server is the parent.
    """
    if sys.platform == "linux" and IS_LINUX:
        import fcntl
        from multiprocessing.connection import wait

        fcntl.fcntl(pipe, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(pipe, fcntl.F_SETSIG, KILL)
        fcntl.fcntl(pipe, fcntl.F_SETFL, fcntl.fcntl(pipe, fcntl.F_GETFL) | os.O_ASYNC)
        if wait([pipe], 0):  # it has closed already
            os.kill(os.getpid(), KILL)
    else:
        signal_on_close(pipe, KILL)


def exit_on_hang_up(connection: socket.socket) -> None:
    """Ends this process when the other end closes, on a system that tells that with data left to read."""
    if sys.platform == "linux" and IS_LINUX:
        import select

        events = select.poll()
        events.register(connection, select.POLLHUP)
        events.poll()
        os._exit(0)


def ready_sockets(is_writing: Mapping[socket.socket, bool], seconds: float) -> list[Any]:
    """Those that can be read, or written if that is wanted. It waits so long for the first."""
    import selectors

    # select() takes no high descriptors, and the other selectors cost a descriptor for each call.
    with getattr(selectors, "PollSelector", selectors.SelectSelector)() as events:
        for connection, writes in is_writing.items():
            events.register(connection, selectors.EVENT_READ | (selectors.EVENT_WRITE if writes else 0))
        return [key.fileobj for key, _ in events.select(seconds)] if is_writing else []


def exit_code_of(process: subprocess.Popen[bytes]) -> int | None:
    """None while it runs. Where possible it stays unreaped, so that no other process can take its id."""
    if sys.platform == "linux" and IS_LINUX:
        end = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return end and (end.si_status if end.si_code == os.CLD_EXITED else -end.si_status)
    return process.poll()


def mapped_paths() -> set[str]:
    """The last word of each line in this process's memory map. Only Linux has one to read."""
    if not IS_LINUX:
        return set()
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        return {line.split()[-1] for line in maps}


def become(command: list[str]) -> NoReturn:
    """Runs the program in this one's place. Windows cannot, so there it is a child that ends with this."""
    if sys.platform != "win32":
        os.execv(command[0], command)
    else:
        import ctypes
        import subprocess

        from penlight._platform.windows import kernel

        ends_with_job, children_are_free, extended_limits = 0x2000, 0x1000, 9
        job, limits = kernel.create_job(None, None), (ctypes.c_uint32 * 36)()
        limits[4] = ends_with_job | children_are_free
        kernel.set_job_limits(job, extended_limits, limits, ctypes.sizeof(limits))
        for number in (signal.SIGINT, signal.SIGBREAK):  # the console sends them to the child too
            signal.signal(number, lambda *_: None)
        child = subprocess.Popen(command)
        if child.poll() is None:
            kernel.assign_to_job(job, int(vars(child)["_handle"]))
        os._exit(ctypes.c_int32(child.wait()).value)


def script_of(command: str) -> str | None:
    """The file that Python can run in a command's place, if there is one."""
    if sys.platform == "win32":
        import zipfile

        # Installers join a launcher and an archive with the script, or put the script beside it.
        beside = command.removesuffix(".exe").removesuffix(".EXE") + "-script.py"
        return command if zipfile.is_zipfile(command) else beside if os.path.isfile(beside) else None
    with open(command, "rb") as file:
        opening = file.read(4096).split(b"\n")[:2]  # installers put a long path on the second line
    return command if opening[0].startswith(b"#!") and any(b"python" in line for line in opening) else None


def tolerate_any_text(line_buffering: bool | None = None) -> None:
    """Prints `?` for a character that the output's encoding lacks, as a pipe's does for most on Windows."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace", line_buffering=line_buffering)


def is_broken_pipe(error: OSError) -> bool:
    """Whether a write failed because its reader has left. Windows calls that an invalid argument."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None
    return isinstance(error, BrokenPipeError)


def signal_name(exit_code: int) -> str | None:
    """The signal that a negative exit code stands for."""
    if exit_code >= 0:
        return None
    return next((each.name for each in signal.Signals if each == -exit_code), f"signal {-exit_code}")


def describe_exit(exit_code: int) -> str:
    name = signal_name(exit_code)
    return f"was killed by {name}" if name else f"ended with exit code {exit_code}"
