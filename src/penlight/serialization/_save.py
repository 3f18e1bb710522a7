"""`save`."""

from __future__ import annotations

import io
import os
import pickle
import pkgutil
from collections.abc import Callable
from types import FunctionType
from typing import IO, Any

from penlight._core.dtypes import dtype
from penlight._core.storage import STORAGE_TYPES, TypedStorage, UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import layout
from penlight._utils import reduce_tensor
from penlight.serialization import _archive_writer, _legacy, _options
from penlight.serialization._allowed import _get_layout
from penlight.serialization._atomic import replacing
from penlight.serialization._names import to_torch


class SaveError(OSError, RuntimeError):
    """The file could not be written. PyTorch raises RuntimeError here, and Python's own functions OSError."""


def _pickler_class(pickle_module: Any) -> type:
    """Only Python's own pickler can write a name that it cannot import, as `torch` may be."""
    base: Any = pickle._Pickler if pickle_module is pickle else pickle_module.Pickler

    class CheckpointPickler(base):
        def __init__(self, stream: IO[bytes], protocol: int, zipped: bool) -> None:
            super().__init__(stream, protocol=protocol)
            self.keys: dict[UntypedStorage, str] = {}
            self.typed_as: dict[UntypedStorage, dtype] = {}
            self.item_sizes: dict[str, int] = {}
            self.zipped = zipped

        def persistent_id(self, obj: Any) -> Any:
            if not isinstance(obj, TypedStorage | UntypedStorage):
                return None
            storage = obj.untyped()
            kind = (
                STORAGE_TYPES.get(obj.dtype, UntypedStorage)
                if isinstance(obj, TypedStorage)
                else UntypedStorage
            )
            elements = storage if kind is UntypedStorage else obj
            key = self.keys.setdefault(storage, str(len(self.keys)))
            self.item_sizes.setdefault(key, elements.element_size())
            reference = ("storage", kind, key, str(storage.device), elements.size())
            return reference if self.zipped else (*reference, None)

        def reducer_override(self, obj: Any) -> Any:
            if isinstance(obj, Tensor) and type(obj).__reduce_ex__ is Tensor.__reduce_ex__:
                return reduce_tensor(obj, self.typed_as)
            if isinstance(obj, layout):
                return _get_layout, (repr(obj),)
            inherited = getattr(super(), "reducer_override", None)
            return inherited(obj) if inherited else NotImplemented

        def save_global(self, obj: Any, name: str | None = None) -> None:
            module = getattr(obj, "__module__", None) or ""
            name = name or obj.__qualname__
            owner, _, member = name.rpartition(".")
            if to_torch(module) == module or "<locals>" in name:
                return super().save_global(obj, name)
            if owner:
                return self.save_reduce(getattr, (pkgutil.resolve_name(f"{module}:{owner}"), member), obj=obj)
            self.write(pickle.GLOBAL + f"{to_torch(module)}\n{name}\n".encode())
            self.memoize(obj)

        if pickle_module is pickle:
            dispatch = base.dispatch | {FunctionType: save_global}

    return CheckpointPickler


def save(
    obj: object,
    f: str | os.PathLike[str] | IO[bytes],
    pickle_module: Any = pickle,
    pickle_protocol: int = 2,
    _use_new_zipfile_serialization: bool = True,
    _disable_byteorder_record: bool = False,
) -> None:
    """Writes `obj` to a path or a binary file. A path keeps its old content until the new is on disk."""
    is_path = isinstance(f, str | bytes | os.PathLike)
    if not is_path and not hasattr(f, "write"):
        raise AttributeError(
            f"save() writes to a path or a binary file, not to {type(f).__name__}; the object comes first"
        )
    if _options.skips_data.get() and not _use_new_zipfile_serialization:
        raise RuntimeError("skip_data needs the zip format, but _use_new_zipfile_serialization is False")
    pickled = io.BytesIO()
    pickler = _pickler_class(pickle_module)(pickled, pickle_protocol, _use_new_zipfile_serialization)
    pickler.dump(obj)
    if pickler.keys and pickle_protocol == 0:
        raise ValueError("pickle protocol 0 cannot refer to a tensor's data, so no load could read the file")
    contents = {key: storage._memory() for storage, key in pickler.keys.items()}

    def write(stream: Any) -> None:
        if _use_new_zipfile_serialization:
            _archive_writer.write(stream, pickled.getbuffer(), contents, not _disable_byteorder_record)
        else:
            _legacy.write(stream, pickled.getbuffer(), contents, pickler.item_sizes)

    write_to(f, write)


def write_to(f: str | os.PathLike[str] | IO[bytes], write: Callable[[Any], None]) -> None:
    """Calls `write` with the file, or with a stream that replaces the one at the path if all goes well."""
    if not isinstance(f, str | bytes | os.PathLike):
        write(f)
        return
    path = os.fsdecode(f)
    try:
        with replacing(path) as stream:
            write(stream)
    except OSError as error:
        raise SaveError(
            error.errno, f"nothing was saved, and any old file is unchanged: {error.strerror}", path
        ) from error
