"""Lists of events, and the tables and files made from them."""

from __future__ import annotations

import gzip
import json
import os
from collections.abc import Callable, Iterable
from typing import Any

from penlight.profiler._copies import LayoutCopy, copy_table
from penlight.profiler._events import FunctionEvent, FunctionEventAvg
from penlight.profiler._recorder import Recording
from penlight.profiler._text import MICROSECONDS_IN, amount_of_memory, amount_of_time, clipped, grid

Path = str | os.PathLike[str]


class EventList(list[Any]):
    """Events in the order in which they began, or their averages."""

    def __init__(self, events: Iterable[Any] = (), recording: Recording | None = None) -> None:
        super().__init__(events)
        self._recording = recording or Recording()

    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def layout_copies(self) -> list[LayoutCopy]:
        """The copies that ops made only to change a layout, the largest first. PyTorch has no such list."""
        return self._recording.layout_copies()

    def key_averages(
        self,
        group_by_input_shapes: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList:
        """A row for each name, or for each name with its input shapes or its innermost lines."""
        rows: dict[Any, FunctionEventAvg] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shapes else []
            stack = event.stack[:group_by_stack_n]
            blank = FunctionEventAvg(event.key, input_shapes=shapes, stack=stack)
            blank.is_user_annotation = event.is_user_annotation
            rows.setdefault((event.key, str(shapes), *stack), blank).add(event)
        return EventList(rows.values(), self._recording)

    def total_average(self) -> FunctionEventAvg:
        """One row for all events."""
        total = FunctionEventAvg("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int | None = 75,
        max_name_column_width: int | None = 55,
        max_shapes_column_width: int | None = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
        time_unit: str | None = None,
    ) -> str:
        """The events as text, largest `sort_by` first. Hidden layout copies, if any, follow the table."""
        if time_unit is not None and time_unit not in MICROSECONDS_IN:
            raise ValueError(f"time_unit is {time_unit!r}; it must be 's', 'ms' or 'us'")
        if not self:
            return ""
        events = [e for e in self if not (top_level_events_only and getattr(e, "cpu_parent", None))]
        if sort_by:
            events.sort(key=lambda event: getattr(event, sort_by.replace("cuda", "device")), reverse=True)
        total = self.self_cpu_time_total
        columns: dict[str, Callable[[Any], str]] = {
            "Name": lambda e: clipped(e.key, max_name_column_width),
            "Self CPU %": lambda e: f"{e.self_cpu_time_total / (total or 1):.2%}",
            "Self CPU": lambda e: amount_of_time(e.self_cpu_time_total, time_unit),
            "CPU total %": lambda e: f"{e.cpu_time_total / (total or 1):.2%}",
            "CPU total": lambda e: amount_of_time(e.cpu_time_total, time_unit),
            "CPU time avg": lambda e: amount_of_time(e.cpu_time, time_unit),
        }
        if self._recording.memory:
            columns["CPU Mem"] = lambda e: amount_of_memory(e.cpu_memory_usage)
            columns["Self CPU Mem"] = lambda e: amount_of_memory(e.self_cpu_memory_usage)
        columns["# of Calls"] = lambda e: str(e.count)
        if self._recording.shapes and any(event.input_shapes for event in events):
            columns["Input Shapes"] = lambda e: clipped(str(e.input_shapes), max_shapes_column_width)
        if any(event.stack for event in events):
            columns["Source Location"] = lambda e: clipped(" < ".join(e.stack), max_src_column_width)
        if any(event.flops for event in events):
            columns["Total FLOPs"] = lambda e: f"{e.flops:,}" if e.flops else "--"
        shown = events if row_limit < 0 else events[:row_limit]
        text = grid(list(columns), [[cell(event) for cell in columns.values()] for event in shown], header)
        text += f"Self CPU time total: {amount_of_time(total, time_unit)}\n"
        copies = self.layout_copies()
        return f"{text}\n{copy_table(copies)}" if copies else text

    def export_chrome_trace(self, path: Path, metadata: dict[str, Any] | None = None) -> None:
        """Writes a file for Perfetto or chrome://tracing, compressed if its name ends in `.gz`."""
        trace = {
            **(metadata or {}),
            "traceEvents": [_trace_event(event) for event in self],
            "layoutCopies": [vars(copy) for copy in self.layout_copies()],
        }
        text = json.dumps(trace).encode()
        with open(path, "wb") as file:
            file.write(gzip.compress(text) if os.fspath(path).endswith(".gz") else text)

    def export_stacks(self, path: Path, metric: str = "self_cpu_time_total") -> None:
        """Writes the folded stacks that flame-graph tools read. It needs `with_stack=True`."""
        if metric != "self_cpu_time_total":
            raise ValueError(f"the only metric is 'self_cpu_time_total', not {metric!r}")
        with open(path, "w", encoding="utf-8") as file:
            for event in self:
                if event.stack and event.self_cpu_time_total >= 1:
                    frames = ";".join(frame.replace(" ", "_") for frame in reversed(event.stack))
                    print(frames, int(event.self_cpu_time_total), file=file)


def _trace_event(event: FunctionEvent) -> dict[str, Any]:
    return {
        "ph": "X",
        "cat": "user_annotation" if event.is_user_annotation else "cpu_op",
        "name": event.key,
        "pid": os.getpid(),
        "tid": event.thread,
        "ts": event.time_range.start,
        "dur": event.cpu_time_total,
        "args": {"Input Dims": event.input_shapes} if event.input_shapes else {},
    }
