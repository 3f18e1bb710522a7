"""What the profiler knows of one call, and of many calls alike. Times are in microseconds."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple


class DeviceType(Enum):
    """Where an event ran."""

    CPU = 0
    CUDA = 1


class Interval(NamedTuple):
    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


@dataclass(eq=False, repr=False)
class _Totals:
    key: str = ""
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    flops: int = 0
    input_shapes: list[Any] = field(default_factory=list)
    stack: list[str] = field(default_factory=list)
    is_user_annotation: bool = False

    # No other device does any work.
    device_type = DeviceType.CPU
    device_time = device_time_total = self_device_time_total = 0.0
    device_memory_usage = self_device_memory_usage = 0

    @property
    def cpu_time(self) -> float:
        """The mean time of a call."""
        return self.cpu_time_total / self.count if self.count else 0.0

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.key}: {self.count} in {self.cpu_time_total:.3f}us>"


@dataclass(eq=False, repr=False)
class FunctionEvent(_Totals):
    """One op, backward step or `record_function` block."""

    thread: int = 0
    time_range: Interval = field(default_factory=lambda: Interval(0.0, 0.0))
    cpu_parent: FunctionEvent | None = None
    cpu_children: list[FunctionEvent] = field(default_factory=list)
    _holds_flops = False  # whether an event within it has counted them already

    @property
    def name(self) -> str:
        return self.key


class FunctionEventAvg(_Totals):
    """The sums over events of one kind."""

    def add(self, event: _Totals) -> FunctionEventAvg:
        self.count += event.count
        self.cpu_time_total += event.cpu_time_total
        self.self_cpu_time_total += event.self_cpu_time_total
        self.cpu_memory_usage += event.cpu_memory_usage
        self.self_cpu_memory_usage += event.self_cpu_memory_usage
        self.flops += event.flops
        return self

    __iadd__ = add
