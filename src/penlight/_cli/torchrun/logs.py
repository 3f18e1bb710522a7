"""Where the ranks' output goes: to the console, to files, or to both with each line marked."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import threading
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from penlight._cli.torchrun.options import number

_STREAMS = {"stdout": 1, "stderr": 2}  # each one's descriptor, and its bit in --redirects and --tee
_DRAIN_SECONDS = 2.0  # a rank may have left a process that keeps the pipe open
_LONGEST_LINE = 1 << 16


def _by_rank(flag: str, text: str) -> Callable[[int], int]:
    pairs = (each.strip().rpartition(":")[::2] for each in str(text).split(","))
    table = {number(flag, rank) if rank else None: number(flag, bits, 0, 3) for rank, bits in pairs}
    return lambda rank: table.get(rank, table.get(None, 0))


def _copy_lines(pipe: int, file: IO[bytes], console: int, mark: bytes) -> None:
    with open(pipe, "rb") as lines, file:
        while line := lines.readline(_LONGEST_LINE):
            with contextlib.suppress(OSError):  # or the rank would block
                file.write(line)
            with contextlib.suppress(OSError):
                os.write(console, mark + line)


class Logs:
    """Leaving a `with` block waits for the last lines of the ranks that were started in it."""

    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._redirects, self._tee = _by_rank("--redirects", args.redirects), _by_rank("--tee", args.tee)
        shown = filter(None, args.local_ranks_filter.split(","))
        self._shown = {number("--local-ranks-filter", rank.strip()) for rank in shown}
        self._copiers: list[threading.Thread] = []

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        while self._copiers:
            self._copiers.pop().join(_DRAIN_SECONDS)

    @cached_property
    def _folder(self) -> Path:
        if parent := self._args.log_dir:
            os.makedirs(parent, exist_ok=True)
        folder = tempfile.mkdtemp(prefix=f"{self._args.rdzv_id}_".replace(os.sep, "_"), dir=parent or None)
        if not parent:
            print(f"torchrun: the logs are in {folder}", file=sys.stderr)
        return Path(folder)

    @contextlib.contextmanager
    def streams(self, attempt: int, rank: int) -> Iterator[dict[str, Any]]:
        """The arguments for the rank's Popen."""
        is_shown = not self._shown or rank in self._shown
        streams: dict[str, Any] = {}
        with contextlib.ExitStack() as until_started:
            for name, bit in _STREAMS.items():
                if not (self._redirects(rank) | self._tee(rank)) & bit:
                    streams[name] = None if is_shown else subprocess.DEVNULL
                    continue
                path = self._folder / f"attempt_{attempt}" / str(rank) / f"{name}.log"
                path.parent.mkdir(parents=True, exist_ok=True)
                file = path.open("wb", buffering=0)
                if is_shown and self._tee(rank) & bit:
                    pipe, streams[name] = os.pipe()
                    until_started.callback(os.close, streams[name])
                    args = pipe, file, bit, os.fsencode(f"[{self._args.role}{rank}]:")
                    self._copiers.append(threading.Thread(target=_copy_lines, args=args, daemon=True))
                    self._copiers[-1].start()
                else:
                    streams[name] = until_started.enter_context(file)
            yield streams
