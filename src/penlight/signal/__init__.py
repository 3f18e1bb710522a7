"""Signal processing."""

from penlight.signal import windows

__all__ = ["windows"]
