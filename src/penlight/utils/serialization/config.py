"""`load.mmap`, `load.mmap_flags`, `load.endianness` and `save.compute_crc32`, to read or assign."""

from penlight.serialization._options import load, save

__all__ = ["load", "save"]
