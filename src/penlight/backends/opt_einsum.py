"""The opt_einsum package, which penlight's `einsum` does not use."""

from penlight._core.absent_devices import is_available

__all__ = ["is_available"]

enabled = False
strategy = None
