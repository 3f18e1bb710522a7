"""What programs ask about Apple's GPUs. penlight uses none."""

from penlight._core.absent_devices import device_count, empty_cache, is_available, manual_seed

__all__ = ["device_count", "empty_cache", "is_available", "manual_seed"]
