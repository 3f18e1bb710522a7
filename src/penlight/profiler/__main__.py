"""`penlight run --profile`: runs a program, then prints its ops' times and its hidden layout copies."""

from __future__ import annotations

import os
import runpy
import sys
from dataclasses import dataclass, field

from penlight._platform.processes import tolerate_any_text
from penlight.profiler import _recorder
from penlight.profiler._copies import copy_table
from penlight.profiler._events import FunctionEvent, FunctionEventAvg
from penlight.profiler._reports import EventList

ROWS = 30


@dataclass(eq=False)
class Sums(_recorder.Recording):
    """Keeps no events, so that a long run takes no more memory than a short one."""

    rows: dict[str, FunctionEventAvg] = field(default_factory=dict)

    def add(self, event: FunctionEvent) -> None:
        if event.key not in self.rows:
            self.rows[event.key] = FunctionEventAvg(event.key)
        self.rows[event.key].add(event)


def run(program: str, *arguments: str) -> None:
    if program == "-m":
        sys.argv = list(arguments)
        runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)
    elif program == "-c":
        sys.argv = ["-c", *arguments[1:]]
        exec(arguments[0], {"__name__": "__main__"})
    else:
        sys.argv = [program, *arguments]
        if not sys.flags.safe_path:
            sys.path[0] = os.path.dirname(os.path.realpath(program))
        runpy.run_path(program, run_name="__main__")


def main() -> None:
    sums, process = Sums(), os.getpid()
    _recorder.start(sums)
    try:
        run(*sys.argv[1:])
    finally:
        _recorder.stop(sums)
        if os.getpid() == process:
            tolerate_any_text()
            print(EventList(sums.rows.values()).table("self_cpu_time_total", ROWS) or "No op ran.")
            print(copy_table(sums.layout_copies()), end="")


if __name__ == "__main__":
    main()
