"""Streams and events. All work runs in the order of its calls, which is an order that any streams allow."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Self

from penlight._core.value_types import CUDA
from penlight._names import discovery as _discovery
from penlight.cuda._device import runtime, synchronize


class Event:
    """A mark in the GPU's queue of work."""

    def __init__(
        self, enable_timing: bool = False, blocking: bool = False, interprocess: bool = False
    ) -> None:
        if interprocess:
            raise NotImplementedError("penlight cannot share an event with another process")
        runtime()
        import cupy

        self._cuda, self._is_timed, self._is_recorded = cupy.cuda, enable_timing, False
        self._mark = cupy.cuda.Event(block=blocking, disable_timing=not enable_timing)

    def record(self, stream: Stream | None = None) -> None:
        """Puts the mark after all the work so far."""
        self._mark.record(self._cuda.Stream.null)
        self._is_recorded = True

    def query(self) -> bool:
        """Whether the work before the mark is done."""
        return self._mark.done

    def synchronize(self) -> None:
        """Waits until it is."""
        self._mark.synchronize()

    def wait(self, stream: Stream | None = None) -> None:
        """Has later work wait for the mark, as it does anyway."""

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds between two marks that the GPU has passed."""
        if not all(event._is_timed and event._is_recorded for event in (self, end_event)):
            raise ValueError("elapsed_time needs two events with enable_timing=True that have been recorded")
        return self._cuda.get_elapsed_time(self._mark, end_event._mark)


class _Entered(threading.local):
    streams: tuple[Stream | None, ...] = (None,)  # the one that is set, then one for each open block


_entered = _Entered()


class Stream:
    """A queue of work. Every one of them is the default stream."""

    device, cuda_stream = CUDA, 0

    def __init__(self, device: Any = None, priority: int = 0) -> None:
        runtime(device)

    def __enter__(self) -> Self:
        _entered.streams += (self,)
        return self

    def __exit__(self, *exception: object) -> None:
        _entered.streams = _entered.streams[:-1]

    def record_event(self, event: Event | None = None) -> Event:
        """Puts a mark after the work so far."""
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        """Whether all the work so far is done."""
        runtime()
        import cupy

        return cupy.cuda.Stream.null.done

    def synchronize(self) -> None:
        """Waits until it is."""
        synchronize()

    def wait_event(self, event: Event) -> None:
        """Has later work wait for a mark, as it does anyway."""

    def wait_stream(self, stream: Stream) -> None:
        """Has later work wait for another stream's, as it does anyway."""


_DEFAULT = Stream.__new__(Stream)


def default_stream(device: Any = None) -> Stream:
    """The stream that is current outside any block."""
    runtime(device)
    return _DEFAULT


def current_stream(device: Any = None) -> Stream:
    """The stream of the innermost block, unless `set_stream` has named another."""
    default = default_stream(device)
    return _entered.streams[-1] or default


def set_stream(stream: Stream | None) -> None:
    """Makes a stream current until the innermost block ends. None leaves it as it is."""
    _entered.streams = (*_entered.streams[:-1], stream or _entered.streams[-1])


def stream(stream: Stream | None) -> AbstractContextManager[Any]:
    """A block in which a stream is current. None leaves it as it is."""
    return nullcontext() if stream is None else stream


StreamContext = stream

_discovery.explain_gaps(__name__)
