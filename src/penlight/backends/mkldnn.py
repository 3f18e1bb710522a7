"""oneDNN, which penlight does not use."""

from penlight._no_accelerator import is_available

__all__ = ["is_available"]
