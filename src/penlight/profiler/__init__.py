"""Where a program's time goes, op by op, and which tensors were copied only to change their layout."""

from penlight._names import discovery
from penlight.profiler._copies import LayoutCopy
from penlight.profiler._events import DeviceType, FunctionEvent, FunctionEventAvg
from penlight.profiler._profile import (
    ProfilerAction,
    ProfilerActivity,
    profile,
    schedule,
    supported_activities,
    tensorboard_trace_handler,
)
from penlight.profiler._recorder import record_function
from penlight.profiler._reports import EventList

__all__ = [
    "DeviceType", "EventList", "FunctionEvent", "FunctionEventAvg", "LayoutCopy", "ProfilerAction",
    "ProfilerActivity", "kineto_available", "profile", "record_function", "schedule", "supported_activities",
    "tensorboard_trace_handler",
]  # fmt: skip


def kineto_available() -> bool:
    """Whether `profile` takes a schedule, which in PyTorch needs a library of that name."""
    return True


discovery.explain_gaps(__name__)
