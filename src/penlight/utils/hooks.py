"""The handle that every `register_*hook` method returns."""

from penlight._core.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
