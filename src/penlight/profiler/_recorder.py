"""Turns the core's notices (csrc/python/trace.h) into events, and hands them to every open recording."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ContextDecorator
from dataclasses import dataclass, field
from time import perf_counter_ns
from types import FrameType
from typing import Any

from penlight import _C
from penlight._platform import at_fork
from penlight.autograd.graph import Node
from penlight.profiler._copies import LayoutCopy, is_hidden_in
from penlight.profiler._events import FunctionEvent, Interval
from penlight.profiler._flops import flops_of

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


@dataclass(eq=False)
class Recording:
    """What one profile wants to know, and what it has been told."""

    shapes: bool = False
    memory: bool = False
    stacks: bool = False
    flops: bool = False
    events: list[FunctionEvent] = field(default_factory=list)
    copies: dict[tuple[Any, ...], LayoutCopy] = field(default_factory=dict)

    def add(self, event: FunctionEvent) -> None:
        self.events.append(event)
        if event.cpu_parent and event not in event.cpu_parent.cpu_children[-1:]:
            event.cpu_parent.cpu_children.append(event)

    def layout_copies(self) -> list[LayoutCopy]:
        return sorted(self.copies.values(), key=lambda copy: -copy.bytes)


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith((_PACKAGE, "<frozen")):
            yield frame
        frame = frame.f_back


def _shape_of(value: Any) -> list[Any]:
    if isinstance(value, _C.TensorBase):
        return list(value.shape)
    is_tensors = isinstance(value, list | tuple) and all(isinstance(item, _C.TensorBase) for item in value)
    return [_shape_of(item) for item in value] if is_tensors else []


class _OpenEvents(threading.local):
    def __init__(self) -> None:
        # With each: the clock and the count of bytes at its start. An op within its namesake has no event.
        self.stack: list[tuple[FunctionEvent, int, int] | None] = []
        self.innermost: FunctionEvent | None = None


class Tracer:
    def __init__(self, recordings: tuple[Recording, ...]) -> None:
        self.open = _OpenEvents()
        self.serve(recordings)

    def serve(self, recordings: tuple[Recording, ...]) -> None:
        self.recordings = recordings
        self.flops = any(recording.flops for recording in recordings)
        self.shapes = self.flops or any(recording.shapes for recording in recordings)
        self.memory = any(recording.memory for recording in recordings)
        self.stacks = any(recording.stacks for recording in recordings)

    def enter(self, subject: Any, args: tuple[Any, ...]) -> None:
        """`subject` is an op, a node of the backward graph, or the name of a block."""
        self._note_copies()
        is_block, parent = isinstance(subject, str), self.open.innermost
        if is_block or isinstance(subject, Node):
            name = subject if is_block else subject.name()
        else:
            name = subject.__name__  # a custom op's has its namespace
            name = name if "::" in name else f"aten::{name.removeprefix('_')}"
            if parent and parent.key == name:
                self.open.stack.append(None)
                return
        event = FunctionEvent(name, 1, is_user_annotation=is_block, thread=threading.get_native_id())
        event.cpu_parent, self.open.innermost = parent, event
        if self.shapes:
            event.input_shapes = [_shape_of(value) for value in args]
        if self.stacks:
            event.stack = [
                f"{f.f_code.co_filename}({f.f_lineno}): {f.f_code.co_name}" for f in _user_frames()
            ]
        self.open.stack.append((event, perf_counter_ns(), _C.net_bytes()))

    def exit(self, result: Any = None) -> None:
        now = perf_counter_ns()
        self._note_copies()
        if not self.open.stack or not (entry := self.open.stack.pop()):
            return
        event, start, bytes_before = entry
        event.time_range = Interval(start / 1e3, now / 1e3)
        event.cpu_time_total = (now - start) / 1e3
        event.cpu_memory_usage = _C.net_bytes() - bytes_before if self.memory else 0
        event.self_cpu_time_total += event.cpu_time_total
        event.self_cpu_memory_usage += event.cpu_memory_usage
        result = result[0] if isinstance(result, tuple) and result else result
        if self.flops and isinstance(result, _C.TensorBase) and not event._holds_flops:
            event.flops = flops_of(event.key, event.input_shapes, result.shape)
        self.open.innermost = parent = event.cpu_parent
        if parent:
            parent.self_cpu_time_total -= event.cpu_time_total
            parent.self_cpu_memory_usage -= event.cpu_memory_usage
            parent._holds_flops |= event._holds_flops or event.flops > 0
        for recording in self.recordings:
            recording.add(event)

    def _note_copies(self) -> None:
        copies = _C.take_layout_copies()
        if not copies:
            return
        cause = next((e[0].key for e in self.open.stack if e and not e[0].is_user_annotation), None)
        if cause is None or not is_hidden_in(cause):
            return
        frame = next(_user_frames(), None)
        place = (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)
        for recording in self.recordings:
            for shape, strides, size in copies:
                key = (*place, cause, shape, strides)
                total = recording.copies.setdefault(key, LayoutCopy(*key))
                total.count += 1
                total.bytes += size


def start(recording: Recording) -> None:
    if tracer := _C.get_tracer():
        tracer.serve((*tracer.recordings, recording))
    else:
        _C.set_tracer(Tracer((recording,)))


def stop(recording: Recording) -> None:
    if tracer := _C.get_tracer():
        tracer.serve(tuple(other for other in tracer.recordings if other is not recording))
        if not tracer.recordings:
            _C.set_tracer(None)


at_fork(after_in_child=lambda: _C.set_tracer(None))  # nobody would read a child's events


class record_function(ContextDecorator):
    """Shows a block, or each call of a function, as one event called `name`."""

    def __init__(self, name: str, args: str | None = None) -> None:
        if not isinstance(name, str):
            raise TypeError(f"record_function needs a name, but got {type(name).__name__}")
        self.name, self.args = name, args
        self._tracer: Tracer | None = None

    def _recreate_cm(self) -> record_function:
        return record_function(self.name, self.args)

    def __enter__(self) -> record_function:
        self._tracer = _C.get_tracer()
        if self._tracer:
            self._tracer.enter(self.name, ())
        return self

    def __exit__(self, *error: object) -> None:
        if self._tracer:
            self._tracer.exit()
