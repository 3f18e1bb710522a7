"""What programs ask about the machine's accelerator. penlight uses none."""

from __future__ import annotations

from penlight import _discovery
from penlight._no_accelerator import device_count, empty_cache, is_available, memory_allocated, needs_device

__all__ = ["current_accelerator", "device_count", "empty_cache", "is_available", "memory_allocated"]

max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
synchronize = current_device_index = set_device_index = current_stream = needs_device


def current_accelerator(check_available: bool = False) -> None:
    """The accelerator's device, so always None."""


_discovery.explain_gaps(__name__)
