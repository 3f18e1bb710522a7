"""Reads PyTorch's first format: a tar archive with the members `storages`, `tensors` and `pickle`.

Each of the first two is a pickled count, then for each item a pickled description and some raw numbers.
`storages` ends with a list of the storages that are parts of others. `pickle` refers to them all by key.
"""

from __future__ import annotations

import io
import struct
import tarfile
from collections.abc import Callable
from typing import Any

import penlight
from penlight import _utils
from penlight._core.storage import TypedStorage, UntypedStorage
from penlight.serialization._refusals import not_a_checkpoint
from penlight.serialization._streams import CorruptCheckpoint, Source

_MEMBERS = ("storages", "tensors", "pickle")
_DAMAGE = (
    tarfile.TarError,
    struct.error,
    TypeError,
    ValueError,
    LookupError,
    AttributeError,
    ArithmeticError,
)


def is_tar(head: bytes) -> bool:
    return head[257:262] == b"ustar"


class Tar:
    """`unpickle` reads a pickle of plain values from a stream, and `make_storage` is the reader's."""

    def __init__(
        self, source: Source, unpickle: Callable[[Any], Any], make_storage: Callable[..., Any]
    ) -> None:
        self._source, self._unpickle, self._make_storage = source, unpickle, make_storage
        self._objects: dict[str, Any] = {}

    def read_data(self) -> io.BytesIO:
        """Builds every storage and tensor, and returns the pickle of the object."""
        try:
            with tarfile.open(fileobj=self._source, mode="r:") as archive:  # type: ignore[call-overload]
                members = {member.name: member for member in archive}
            if not members.keys() & _MEMBERS:
                raise not_a_checkpoint("a tar archive of other files; unpack it first")
            self._source.seek(members["storages"].offset_data)
            self._read_storages()
            self._source.seek(members["tensors"].offset_data)
            self._read_tensors()
            self._source.seek(members["pickle"].offset_data)
            return io.BytesIO(self._source.read(members["pickle"].size))
        except _DAMAGE as error:
            raise CorruptCheckpoint(f"the tar checkpoint is truncated or damaged ({error!r})") from error

    def resolve(self, reference: Any) -> Any:
        """The object for a persistent id. That of a module's class is the class, followed by its source."""
        if isinstance(reference, tuple):
            return reference[0]
        return self._objects[str(int(reference))]

    def _numbers(self, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}q", self._source.read(8 * count))

    def _fetch(self, key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
        return self._source.storage_at(self._source.tell(), nbytes, device)

    def _read_storages(self) -> None:
        for _ in range(self._unpickle(self._source)):
            key, location, kind = self._unpickle(self._source)
            reference = ("storage", kind, key, location, *self._numbers(1))
            self._objects[str(key)] = self._make_storage(reference, self._fetch)
        for key, whole, first, length in self._unpickle(self._source):
            self._objects[str(key)] = self._objects[str(whole)][first : first + length]

    def _read_tensors(self) -> None:
        for _ in range(self._unpickle(self._source)):
            key, storage_key, kind = self._unpickle(self._source)
            rank = self._numbers(1)[0] & 0xFFFFFFFF  # four bytes, and four that mean nothing
            *geometry, offset = self._numbers(2 * rank + 1)
            if rank:
                storage: TypedStorage = self._objects[str(storage_key)]
                tensor = _utils._rebuild_tensor(storage, offset, geometry[:rank], geometry[rank:])
            else:  # there were no scalars yet
                tensor = penlight.empty(0, dtype=kind.dtype, device="cpu")
            self._objects[str(key)] = tensor
