"""The format from before PyTorch 1.6: five pickles in a row, then each storage's element count and bytes.

The pickles are a magic number, a version, facts of the machine, the object, and the storages' keys in order.
"""

from __future__ import annotations

import pickle
import struct
from typing import IO

from penlight.serialization._streams import CorruptCheckpoint, Sink, Source
from penlight.storage import UntypedStorage

MAGIC = 0x1950A86A20F9469CFC6C
MAGIC_BYTES = pickle.encode_long(MAGIC)
VERSION = 1001
_COUNT = struct.Struct("<q")


def write(
    stream: IO[bytes], pickled: memoryview, contents: dict[str, memoryview], item_sizes: dict[str, int]
) -> None:
    sink = Sink(stream)
    machine = {
        "protocol_version": VERSION,
        "little_endian": True,
        "type_sizes": {"short": 2, "int": 4, "long": 4},
    }
    for header in (MAGIC, VERSION, machine):
        sink.write(pickle.dumps(header, 2))
    sink.write(pickled)
    sink.write(pickle.dumps(list(contents), 2))
    for key, memory in contents.items():
        sink.write(_COUNT.pack(len(memory) // item_sizes[key]))
        sink.write(memory)
    sink.flush()


class Storages:
    """Hands out empty storages while the object is unpickled, and fills them from what follows it."""

    def __init__(self, source: Source) -> None:
        self._source, self._declared = source, 0
        self._waiting: dict[str, tuple[UntypedStorage, int]] = {}

    def reserve(self, key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
        self._declared += nbytes
        if self._declared > self._source.size:
            raise CorruptCheckpoint(
                "the checkpoint's tensors need more bytes than the file has: it is truncated or damaged"
            )
        self._waiting[key] = UntypedStorage(nbytes, device=device), item_size
        return self._waiting[key][0]

    def fill(self, keys: object) -> None:
        if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(self._waiting):
            raise CorruptCheckpoint(
                "the checkpoint's list of storages is not that of its tensors: it is damaged"
            )
        for key in keys:
            storage, item_size = self._waiting[str(key)]
            count = self._source.read(_COUNT.size)
            if self._source.tell() + storage.nbytes() > self._source.size or len(count) < _COUNT.size:
                raise CorruptCheckpoint("the file ends in the middle of a tensor's data: it is truncated")
            if _COUNT.unpack(count)[0] * item_size != storage.nbytes():
                raise CorruptCheckpoint(
                    f"storage {key} does not have the size that its tensors declare: the file is damaged"
                )
            if storage.device.type == "meta":
                self._source.seek(self._source.tell() + storage.nbytes())
            else:
                self._source.fill(storage._memory("write"))
