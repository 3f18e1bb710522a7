"""The machine's accelerator, which can only be a CUDA GPU."""

from __future__ import annotations

from penlight._core import value_types as _types
from penlight._names import discovery as _discovery
from penlight.cuda import (
    current_device,
    current_stream,
    device_count,
    empty_cache,
    is_available,
    max_memory_allocated,
    max_memory_reserved,
    memory_allocated,
    memory_reserved,
    memory_stats,
    reset_peak_memory_stats,
    set_device,
    set_stream,
    synchronize,
)

__all__ = [
    "current_accelerator", "current_device_index", "current_stream", "device_count", "empty_cache",
    "is_available", "max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved",
    "memory_stats", "reset_peak_memory_stats", "set_device_index", "set_stream", "synchronize",
]  # fmt: skip

current_device_index, set_device_index = current_device, set_device


def current_accelerator(check_available: bool = False) -> _types.device | None:
    """The kind of the accelerator, or None if there is none."""
    return _types.device("cuda") if is_available() else None


_discovery.explain_gaps(__name__)
