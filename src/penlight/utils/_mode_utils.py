"""Switches `__torch_dispatch__` off for a block."""

from penlight._aten.modes import no_dispatch

__all__ = ["no_dispatch"]
