"""Checkpoints in PyTorch's formats. docs/checkpoints.md gives the guarantees and the limits."""

from penlight._names import discovery
from penlight.serialization._allowed import (
    _get_layout,  # noqa: F401  pickles name it here
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from penlight.serialization._load import get_unsafe_globals_in_checkpoint, load
from penlight.serialization._placement import default_restore_location
from penlight.serialization._save import save

__all__ = [
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "safe_globals",
    "save",
]


discovery.explain_gaps(__name__)
