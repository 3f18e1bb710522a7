"""The times of a statement, and their statistics."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_UNITS = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6), ("ns", 1e-9))
_NOISY = 0.1  # an interquartile range of this share of the median
_MOST_FIGURES = 4
_NOTCH = 1.58  # a median's 95% interval is this times the interquartile range, over the root of the count


def select_unit(t: float) -> tuple[str, float]:
    """The unit that suits a time in seconds, and its length."""
    return next((unit for unit in _UNITS if t >= unit[1]), _UNITS[-1])


def trim_sigfig(x: float, n: int) -> float:
    """`x` to `n` significant figures."""
    return float(f"{x:.{n}g}")


@dataclass(frozen=True)
class TaskSpec:
    """What was timed, and how to name it."""

    stmt: str
    setup: str
    global_setup: str = ""
    label: str | None = None
    sub_label: str | None = None
    description: str | None = None
    env: str | None = None
    num_threads: int = 1

    @property
    def title(self) -> str:
        return ": ".join(filter(None, [self.label or self.stmt, self.sub_label]))


@dataclass(repr=False)
class Measurement:
    """The seconds that each block of `number_per_run` runs took. It has its `task_spec`'s fields too."""

    number_per_run: int
    raw_times: list[float]
    task_spec: TaskSpec
    metadata: dict[Any, Any] | None = None

    def __getattr__(self, name: str) -> Any:
        if name != "title" and name not in TaskSpec.__dataclass_fields__:
            raise AttributeError(f"a Measurement has no {name!r}")
        return getattr(self.task_spec, name)

    @property
    def times(self) -> list[float]:
        return [time / self.number_per_run for time in self.raw_times]

    @property
    def median(self) -> float:
        return statistics.median(self.times)

    @property
    def mean(self) -> float:
        return statistics.fmean(self.times)

    @property
    def iqr(self) -> float:
        if len(self.raw_times) < 2:
            return 0.0
        low, _, high = statistics.quantiles(self.times, method="inclusive")
        return high - low

    @property
    def significant_figures(self) -> int:
        doubt = _NOTCH * self.iqr / math.sqrt(len(self.raw_times))
        if not doubt or self.median <= 0:
            return _MOST_FIGURES
        return min(max(round(math.log10(self.median / doubt)), 1), _MOST_FIGURES)

    @property
    def has_warnings(self) -> bool:
        return not self.meets_confidence()

    @property
    def as_row_name(self) -> str:
        return self.sub_label or self.stmt

    def meets_confidence(self, threshold: float = _NOISY) -> bool:
        """Whether the interquartile range is within this share of the median."""
        return self.iqr <= threshold * self.median

    @staticmethod
    def merge(measurements: Iterable[Measurement]) -> list[Measurement]:
        """One measurement for each task, with all its times."""
        times: dict[TaskSpec, list[float]] = {}
        for each in measurements:
            times.setdefault(each.task_spec, []).extend(each.times)
        return [Measurement(1, found, task) for task, found in times.items()]

    def __repr__(self) -> str:
        unit, length = select_unit(self.median)
        lines = [self.title, self.description, self.setup != "pass" and f"setup: {self.setup}"]
        median, spread, blocks = self.median / length, self.iqr / length, len(self.raw_times)
        lines += [
            f"  {median:.2f} {unit} (median), interquartile range {spread:.2f} {unit}",
            f"  blocks: {blocks}, runs in each: {self.number_per_run}, threads: {self.num_threads}",
            self.has_warnings and "  The times vary widely; something else may have been running.",
        ]
        return "\n".join(filter(None, lines))
