"""NNPACK, which penlight does not use. Its flag is only remembered."""

from contextlib import AbstractContextManager

from penlight._core.absent_devices import is_available
from penlight.backends._flags import holding

__all__ = ["flags", "is_available", "set_flags"]

_state = {"enabled": True}


def set_flags(_enabled: bool) -> tuple[bool]:
    """Sets the flag, and returns the arguments that would set it back."""
    before, _state["enabled"] = _state["enabled"], _enabled
    return (before,)


def flags(enabled: bool = False) -> AbstractContextManager[None]:
    """Sets the flag for the length of a block."""
    return holding(_state, enabled=enabled)
