"""The format from before PyTorch 1.6: five pickles in a row, then each storage's element count and bytes.

The pickles are a magic number, a version, facts of the machine, the object, and the storages' keys in order.
The numbers are little-endian, whatever the machine was.
"""

from __future__ import annotations

import io
import pickle
import struct
from typing import IO

from penlight._core.storage import TypedStorage, UntypedStorage
from penlight.serialization._streams import CorruptCheckpoint, Sink, Source

MAGIC = 0x1950A86A20F9469CFC6C
VERSION = 1001
_COUNT = struct.Struct("<q")


def is_legacy(head: bytes) -> bool:
    """Protocols 0 and 1 write the magic number in decimal."""
    is_binary = head.startswith(b"\x80") and pickle.encode_long(MAGIC) in head[:32]
    return is_binary or head.startswith(b"L%d" % MAGIC)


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


def _instructions(value: object) -> bytes:
    return pickle.dumps(value, 2)[2:-1]


def storage_bytes(kind: type[TypedStorage], count: int, location: str, memory: memoryview) -> bytes:
    """A checkpoint of one storage alone, which is how a plain pickle holds it."""
    fields = [_instructions(value) for value in ("storage", "0", location, count, None)]
    fields.insert(1, pickle.GLOBAL + f"torch\n{kind.__name__}\n".encode())  # `torch` may not be importable
    reference = b"".join(
        [pickle.PROTO, b"\2", pickle.MARK, *fields, pickle.TUPLE, pickle.BINPERSID, pickle.STOP]
    )
    write(stream := io.BytesIO(), memoryview(reference), {"0": memory}, {"0": kind.dtype.itemsize})
    return stream.getvalue()


class Storages:
    """Hands out empty storages while the object is unpickled, and fills them from what follows it."""

    def __init__(self, source: Source) -> None:
        self._source, self._declared = source, 0
        self._waiting: dict[str, tuple[int, int]] = {}

    def reserve(self, key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
        self._declared += nbytes
        if self._declared > self._source.size:
            raise CorruptCheckpoint(
                "the checkpoint's tensors need more bytes than the file has: it is truncated or damaged"
            )
        self._waiting[key] = nbytes, item_size
        return UntypedStorage(nbytes, device=device)

    def fill(self, keys: object, storages: dict[str, UntypedStorage]) -> None:
        """`storages` are those that the tensors have, which a `map_location` function may have replaced."""
        if not isinstance(keys, list) or sorted(map(str, keys)) != sorted(self._waiting):
            raise CorruptCheckpoint(
                "the checkpoint's list of storages is not that of its tensors: it is damaged"
            )
        for key in keys:
            storage, (nbytes, item_size) = storages[str(key)], self._waiting[str(key)]
            if storage.nbytes() != nbytes:
                raise RuntimeError(f"map_location gave {storage.nbytes()} bytes for a storage of {nbytes}")
            count = self._source.read(_COUNT.size)
            if self._source.tell() + storage.nbytes() > self._source.size or len(count) < _COUNT.size:
                raise CorruptCheckpoint("the file ends in the middle of a tensor's data: it is truncated")
            if _COUNT.unpack(count)[0] * item_size != storage.nbytes():
                raise CorruptCheckpoint(
                    f"storage {key} does not have the size that its tensors declare: the file is damaged"
                )
            if storage.device.type == "meta":
                self._source.seek(self._source.tell() + storage.nbytes())
            elif storage.is_cuda:
                storage.copy_(self._source.storage_at(self._source.tell(), nbytes, "cpu"))
            else:
                self._source.fill(storage._memory("write"))
