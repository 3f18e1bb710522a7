"""The device queries that `cuda` has, for the CPU."""

from types import ModuleType

from penlight._discovery import submodule
from penlight._types import DeviceLike


def is_available() -> bool:
    """Whether there is a CPU."""
    return True


def device_count() -> int:
    """How many CPU devices there are: 1, whatever the number of cores."""
    return 1


def current_device() -> str:
    """The one CPU device."""
    return "cpu"


def synchronize(device: DeviceLike | None = None) -> None:
    """Waits for queued work, of which there is none: an op is done when it returns."""


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
