"""The older face of `penlight.profiler`."""

from __future__ import annotations

from penlight import profiler
from penlight.profiler import EventList, FunctionEvent, FunctionEventAvg, record_function

__all__ = [
    "EventList",
    "FunctionEvent",
    "FunctionEventAvg",
    "emit_itt",
    "emit_nvtx",
    "profile",
    "record_function",
]


class profile(profiler.profile):
    """`penlight.profiler.profile` with no schedule. It watches only the CPU, even with `use_cuda`."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        use_cpu: bool = True,
        use_kineto: bool = False,
        **options: bool,
    ) -> None:
        wanted = {
            profiler.ProfilerActivity.CPU: use_cpu,
            profiler.ProfilerActivity.CUDA: use_cuda or use_device,
        }
        activities = [activity for activity, is_wanted in wanted.items() if is_wanted]
        super().__init__(activities=activities, schedule=None, on_trace_ready=None, **options)
        self.enabled = enabled

    def start(self) -> None:
        if self.enabled:
            super().start()

    @property
    def function_events(self) -> EventList:
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        return self.events().self_cpu_time_total

    def table(self, sort_by: str | None = None, row_limit: int = 100) -> str:
        """A row for each event."""
        return self.events().table(sort_by, row_limit)

    def total_average(self) -> FunctionEventAvg:
        """One row for all events."""
        return self.events().total_average()

    def __str__(self) -> str:
        return self.table() if self._has_recorded else repr(self)


class emit_nvtx:
    """Would mark each op for NVIDIA's profiler. Programs enter it with `enabled=False`, which works."""

    def __init__(self, enabled: bool = True, record_shapes: bool = False) -> None:
        self.enabled, self.record_shapes = enabled, record_shapes

    def __enter__(self) -> None:
        if self.enabled:
            raise NotImplementedError(f"penlight has no marks for {type(self).__name__}; use torch.profiler")

    def __exit__(self, *exception: object) -> None:
        pass


class emit_itt(emit_nvtx):
    """The same for Intel's."""
