"""The answers that `mps`, `xpu` and the absent back ends share: there is no such device."""

from __future__ import annotations

from typing import Any, NoReturn


def is_available() -> bool:
    """Whether there is such a device. There is not."""
    return False


def is_initialized() -> bool:
    """Whether such a device is in use. None is."""
    return False


def is_current_stream_capturing() -> bool:
    """Whether a device's work is being recorded. None is."""
    return False


def device_count() -> int:
    """How many such devices there are: 0."""
    return 0


def manual_seed(seed: int) -> None:
    """Seeds the generator of each such device, of which there are none."""


def empty_cache() -> None:
    """Frees the memory kept on such devices, of which there is none."""


def memory_allocated(device: Any = None) -> int:
    """The bytes held on such a device: 0."""
    return 0


def memory_stats(device: Any = None) -> dict[str, int]:
    """The counts of such a device's allocator: none."""
    return {}


def needs_device(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises, because this needs an accelerator."""
    raise AssertionError("penlight has no such device; ask is_available() before using it")
