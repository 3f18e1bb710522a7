"""What programs ask about Meta's accelerators. penlight uses none."""

from penlight._core.absent_devices import device_count, empty_cache, is_available, is_initialized

__all__ = ["device_count", "empty_cache", "is_available", "is_initialized"]
