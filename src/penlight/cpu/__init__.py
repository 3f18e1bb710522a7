"""The CPU, answering the questions that programs put to any device's module."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._names.discovery import submodule


def is_available() -> bool:
    """Whether there is such a device. There is."""
    return True


is_initialized = is_available


def device_count() -> int:
    """How many such devices there are: 1, whatever the number of cores."""
    return 1


def current_device() -> str:
    """The device in use."""
    return "cpu"


def set_device(device: Any) -> None:
    """Chooses among the devices, of which there is one."""


def synchronize(device: Any = None) -> None:
    """Runs the ops that wait to be fused. Only a timing needs this, since a read runs them too."""
    _C.finish_deferred_work()


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
