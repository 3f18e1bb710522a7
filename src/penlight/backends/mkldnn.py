"""oneDNN, which penlight does not use."""

from penlight._core.absent_devices import is_available

__all__ = ["is_available"]
