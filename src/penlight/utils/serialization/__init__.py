"""Settings of `save` and `load`."""

from penlight.utils.serialization import config

__all__ = ["config"]
