"""Checkpoints in PyTorch's formats. docs/checkpoints.md gives the guarantees and the limits."""

import os
from typing import IO

from penlight._names import discovery
from penlight._platform.files import MAP_PRIVATE as MAP_PRIVATE
from penlight._platform.files import MAP_SHARED as MAP_SHARED
from penlight.serialization._allowed import (
    _get_layout,  # noqa: F401  pickles name it here
    add_safe_globals,
    clear_safe_globals,
    get_safe_globals,
    safe_globals,
)
from penlight.serialization._load import get_unsafe_globals_in_checkpoint, load
from penlight.serialization._options import (
    LoadEndianness,
    get_crc32_options,
    get_default_load_endianness,
    get_default_mmap_options,
    set_crc32_options,
    set_default_load_endianness,
    set_default_mmap_options,
    skip_data,
)
from penlight.serialization._placement import MapLocation, default_restore_location, location_tag
from penlight.serialization._save import save

__all__ = [
    "LoadEndianness",
    "SourceChangeWarning",
    "add_safe_globals",
    "clear_safe_globals",
    "default_restore_location",
    "get_crc32_options",
    "get_default_load_endianness",
    "get_default_mmap_options",
    "get_safe_globals",
    "get_unsafe_globals_in_checkpoint",
    "load",
    "location_tag",
    "safe_globals",
    "save",
    "set_crc32_options",
    "set_default_load_endianness",
    "set_default_mmap_options",
    "skip_data",
]

DEFAULT_PROTOCOL = 2
FILE_LIKE = str | os.PathLike[str] | IO[bytes]
MAP_LOCATION = MapLocation


class SourceChangeWarning(Warning):
    """PyTorch's warning that a class has changed since a legacy file pickled it. Programs filter it out."""


discovery.explain_gaps(__name__)
