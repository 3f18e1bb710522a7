"""Reads the safetensors format: the length of a JSON table of tensors, the table, and the tensors' bytes.

The library of that name gives its tensors to whatever `import torch` yields, which need not be penlight.
"""

from __future__ import annotations

import json
import math
from typing import NamedTuple

from penlight._core import absent_types, dtypes
from penlight.serialization._refusals import Unloadable
from penlight.serialization._streams import CorruptCheckpoint, Source

MOST_TABLE_BYTES = 100_000_000
_MOST_DIMENSIONS = 64
_DTYPES = {
    "BOOL": dtypes.bool,
    **{f"U{bits}": getattr(dtypes, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": getattr(dtypes, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": getattr(dtypes, f"float{bits}") for bits in (16, 32, 64)},
    "BF16": dtypes.bfloat16,
    "C64": dtypes.complex64,
    "F8_E4M3": absent_types.float8_e4m3fn,
    "F8_E5M2": absent_types.float8_e5m2,
    "F8_E4M3FNUZ": absent_types.float8_e4m3fnuz,
    "F8_E5M2FNUZ": absent_types.float8_e5m2fnuz,
    "F8_E8M0": absent_types.float8_e8m0fnu,
}


class Entry(NamedTuple):
    start: int
    end: int
    name: str
    dtype: dtypes.dtype
    shape: tuple[int, ...]

    @property
    def strides(self) -> list[int]:
        return [math.prod(max(size, 1) for size in self.shape[at + 1 :]) for at in range(len(self.shape))]


def is_safetensors(head: bytes) -> bool:
    return head[4:9] == b"\0\0\0\0{"


def _entry(name: str, fields: dict, base: int) -> Entry:
    if fields["dtype"] not in _DTYPES:
        raise Unloadable(f"{name} is of {fields['dtype']!r}, a dtype that penlight does not provide")
    dtype, shape, (start, end) = _DTYPES[fields["dtype"]], tuple(fields["shape"]), fields["data_offsets"]
    numbers = (*shape, start, end)
    if len(shape) > _MOST_DIMENSIONS or not all(type(n) is int and 0 <= n < 2**63 for n in numbers):
        raise ValueError(f"{name} has an impossible shape or place")
    if math.prod(shape) * dtype.itemsize != end - start:
        raise ValueError(f"{name} does not have the bytes that its shape needs")
    return Entry(base + start, base + end, name, dtype, shape)


def entries(source: Source) -> list[Entry]:
    """The tensors in the file's order. They must fill the rest of it, with no gap and no overlap."""
    length = int.from_bytes(source.read(8), "little")
    try:
        if length > min(MOST_TABLE_BYTES, source.size - 8):
            raise ValueError(f"its table claims {length} bytes")
        table = json.loads(source.read(length))
        found = [_entry(name, table[name], 8 + length) for name in table if name != "__metadata__"]
        found.sort(key=lambda entry: entry[:3])
        if [8 + length, *(entry.end for entry in found)] != [*(entry.start for entry in found), source.size]:
            raise ValueError("its tensors do not fill it")
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise CorruptCheckpoint(f"the safetensors file is truncated or damaged ({error!r})") from error
    return found
