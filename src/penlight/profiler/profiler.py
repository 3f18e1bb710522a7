"""Where PyTorch defines the profiler, and Lightning looks for its default schedule."""

from penlight.profiler import *  # noqa: F403
from penlight.profiler._profile import ProfilerAction


def _default_schedule_fn(_: int) -> ProfilerAction:
    return ProfilerAction.RECORD
