"""Runs a statement in blocks, on a given number of threads."""

from __future__ import annotations

import contextlib
import enum
import textwrap
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import penlight
from penlight.utils.benchmark._measurement import Measurement, TaskSpec

Callback = Callable[[int, float], Any] | None

_LEAST_BLOCK_SECONDS = 2e-3  # beside which reading the clock costs nothing
_MOST_RUNS = 10**9
_LEAST_BLOCKS = 4  # for quartiles


class Language(enum.Enum):
    """What a statement is written in. penlight times only Python."""

    PYTHON = 0
    CPP = 1


def timer() -> float:
    """The clock, once all the work that has been asked for is done."""
    penlight.cpu.synchronize()
    if penlight.cuda.is_initialized():
        penlight.cuda.synchronize()
    return time.perf_counter()


@contextlib.contextmanager
def set_torch_threads(n: int) -> Iterator[None]:
    """`set_num_threads` for the length of a block."""
    before = penlight.get_num_threads()
    penlight.set_num_threads(n)
    try:
        yield
    finally:
        penlight.set_num_threads(before)


class Timer:
    """Like `timeit.Timer`, with a warm-up and statistics. The statement sees `torch` and `globals`."""

    def __init__(
        self,
        stmt: str = "pass",
        setup: str = "pass",
        global_setup: str = "",
        timer: Callable[[], float] = timer,
        globals: dict[str, Any] | None = None,
        label: str | None = None,
        sub_label: str | None = None,
        description: str | None = None,
        env: str | None = None,
        num_threads: int = 1,
        language: Language | str = Language.PYTHON,
    ) -> None:
        if language not in (Language.PYTHON, "py", "python"):
            raise NotImplementedError(f"penlight times only Python, not {language}")
        if not isinstance(stmt, str) or global_setup:
            raise ValueError("stmt must be a string, and global_setup, which is for C++, empty")
        stmt, setup = (textwrap.dedent(code).strip("\n").rstrip() for code in (stmt, setup))
        self._timer = timeit.Timer(stmt, setup, timer, {"torch": penlight} | (globals or {}))
        self._task = TaskSpec(stmt, setup, "", label, sub_label, description, env, num_threads)

    def timeit(self, number: int = 1000000) -> Measurement:
        """One block of `number` runs."""
        with set_torch_threads(self._task.num_threads):
            self._timer.timeit(max(number // 100, 2))
            return Measurement(number, [self._timer.timeit(number)], self._task)

    def _blocks(self, is_enough: Callable[[Measurement, float], bool], callback: Callback) -> Measurement:
        with set_torch_threads(self._task.num_threads):
            number, total = 1, 0.0
            self._timer.timeit(number)  # a first call may load a module
            while self._timer.timeit(number) < _LEAST_BLOCK_SECONDS and number < _MOST_RUNS:
                number *= 10
            found = Measurement(number, [], self._task)
            while not found.raw_times or not is_enough(found, total):
                found.raw_times.append(seconds := self._timer.timeit(number))
                total += seconds
                if callback:
                    callback(number, seconds)
        return found

    def blocked_autorange(self, callback: Callback = None, min_run_time: float = 0.2) -> Measurement:
        """As many blocks as fill `min_run_time` seconds."""
        return self._blocks(lambda found, total: total >= min_run_time, callback)

    def adaptive_autorange(
        self,
        threshold: float = 0.1,
        *,
        min_run_time: float = 0.01,
        max_run_time: float = 10.0,
        callback: Callback = None,
    ) -> Measurement:
        """Blocks until their interquartile range is within `threshold` of the median, or the time is up."""

        def is_enough(found: Measurement, total: float) -> bool:
            has_enough = total >= min_run_time and len(found.raw_times) >= _LEAST_BLOCKS
            return total >= max_run_time or (has_enough and found.meets_confidence(threshold))

        return self._blocks(is_enough, callback)
