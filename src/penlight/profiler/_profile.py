"""`profile`, and the schedules that say which steps it records."""

from __future__ import annotations

import json
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from enum import Enum
from typing import Any, Self

from penlight.profiler import _recorder
from penlight.profiler._copies import LayoutCopy
from penlight.profiler._recorder import Recording, record_function
from penlight.profiler._reports import EventList, Path


class ProfilerActivity(Enum):
    """The kinds of device to watch. Only the CPU can be watched."""

    CPU, XPU, MTIA, CUDA, HPU, PrivateUse1 = range(6)


class ProfilerAction(Enum):
    """What a schedule asks for in one step."""

    NONE, WARMUP, RECORD, RECORD_AND_SAVE = range(4)


def supported_activities() -> set[ProfilerActivity]:
    """The activities that can be recorded."""
    return {ProfilerActivity.CPU}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """After `skip_first` steps: `repeat` cycles (0: no end) that wait, warm up, and record `active` steps."""
    if min(wait, warmup, repeat, skip_first) < 0 or active <= 0:
        raise AssertionError("a schedule needs at least one active step, and no negative count")

    def action(step: int) -> ProfilerAction:
        length = wait + warmup + active
        cycle, place = divmod(step - skip_first + (wait if skip_first_wait else 0), length)
        if step < skip_first or 0 < repeat <= cycle or place < wait:
            return ProfilerAction.NONE
        if place < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD if place < length - 1 else ProfilerAction.RECORD_AND_SAVE

    return action


def tensorboard_trace_handler(
    dir_name: Path, worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An `on_trace_ready` that writes each cycle's Chrome trace to a new file in `dir_name`."""

    def write(finished: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        worker = worker_name or f"{socket.gethostname()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if use_gzip else ''}"
        finished.export_chrome_trace(os.path.join(dir_name, name))

    return write


class profile:
    """Records the ops of all threads between `start()` and `stop()`, or within a `with` block.

    With a `schedule`, call `step()` after each step; `on_trace_ready` gets the profile after each cycle.
    `with_modules` concerns TorchScript alone, so it adds nothing.
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[Any], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
    ) -> None:
        self.activities = supported_activities() if activities is None else set(activities)
        if ProfilerActivity.CPU not in self.activities:
            raise AssertionError("only the CPU can be profiled; add ProfilerActivity.CPU to the activities")
        if len(self.activities) > 1:
            warnings.warn("only the CPU is profiled, and no accelerator", stacklevel=2)
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num = 0
        self._recording = Recording(record_shapes, profile_memory, with_stack, with_flops)
        self._metadata: dict[str, Any] = {}
        self._step_block: record_function | None = None
        self._is_recording = self._has_recorded = False

    @property
    def current_action(self) -> ProfilerAction:
        return self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begins recording, if the schedule says so."""
        if self.current_action not in (ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE):
            self.stop()
            return
        if not self._is_recording:
            if not self.acc_events:
                self._recording = replace(self._recording, events=[], copies={})
            _recorder.start(self._recording)
            self._is_recording = self._has_recorded = True
        if self.schedule and not self._step_block:
            self._step_block = record_function(f"ProfilerStep#{self.step_num}").__enter__()

    def step(self) -> None:
        """Moves on to the schedule's next step."""
        self._end_step()
        if self.current_action is ProfilerAction.RECORD_AND_SAVE:
            self.stop()
        self.step_num += 1
        if self.schedule:
            self.start()

    def stop(self) -> None:
        """Ends recording, and calls `on_trace_ready` if anything was being recorded."""
        self._end_step()
        if self._is_recording:
            _recorder.stop(self._recording)
            self._is_recording = False
            if self.on_trace_ready:
                self.on_trace_ready(self)

    def _end_step(self) -> None:
        if self._step_block:
            self._step_block.__exit__()
            self._step_block = None

    def events(self) -> EventList:
        """Every event of the last cycle, or of all with `acc_events`."""
        if not self._has_recorded:
            raise AssertionError("the profile has recorded nothing yet")
        return EventList(sorted(self._recording.events, key=lambda e: e.time_range.start), self._recording)

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        group_by_overload_name: bool = False,
    ) -> EventList:
        """The events summed by name. Its `table()` is the usual report."""
        return self.events().key_averages(group_by_input_shape, group_by_stack_n, group_by_overload_name)

    def layout_copies(self) -> list[LayoutCopy]:
        """The copies that ops made only to change a layout, the largest first. PyTorch has no such list."""
        return self._recording.layout_copies()

    def export_chrome_trace(self, path: Path) -> None:
        """Writes a file for Perfetto or chrome://tracing, compressed if its name ends in `.gz`."""
        self.events().export_chrome_trace(path, self._metadata)

    def export_stacks(self, path: Path, metric: str = "self_cpu_time_total") -> None:
        """Writes the folded stacks that flame-graph tools read. It needs `with_stack=True`."""
        self.events().export_stacks(path, metric)

    def add_metadata(self, key: str, value: str) -> None:
        """Adds an entry to the Chrome trace."""
        self._metadata[key] = value

    def add_metadata_json(self, key: str, value: str) -> None:
        """Adds an entry, given as JSON, to the Chrome trace."""
        self._metadata[key] = json.loads(value)
