"""What programs ask about Intel's GPUs. penlight uses none."""

from penlight._core.absent_devices import (
    device_count,
    empty_cache,
    is_available,
    is_current_stream_capturing,
    is_initialized,
    manual_seed,
    memory_allocated,
    memory_stats,
)

__all__ = [
    "device_count",
    "empty_cache",
    "is_available",
    "is_current_stream_capturing",
    "is_initialized",
    "memory_stats",
]

manual_seed_all = manual_seed
max_memory_allocated = max_memory_reserved = memory_reserved = memory_allocated
