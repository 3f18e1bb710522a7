"""What programs ask about Intel's GPUs. penlight uses none."""

from penlight._core.absent_devices import (
    device_count,
    empty_cache,
    is_available,
    is_current_stream_capturing,
    is_initialized,
    manual_seed,
)

__all__ = ["device_count", "empty_cache", "is_available", "is_current_stream_capturing", "is_initialized"]

manual_seed_all = manual_seed
