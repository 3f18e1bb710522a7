"""`load`."""

from __future__ import annotations

import io
import os
import pickle
import warnings
from collections.abc import Callable
from functools import partial
from typing import IO, Any

from penlight import _C
from penlight._core.storage import UntypedStorage
from penlight._names import upcalls
from penlight._platform.files import MAP_SHARED
from penlight.serialization import _options
from penlight.serialization._in_place import read_unmixed, read_whole
from penlight.serialization._placement import (
    MapLocation,
    default_restore_location,  # noqa: F401  release 23cae49's pickles name it here
)
from penlight.serialization._reader import IsTorchScript, Reader
from penlight.serialization._streams import Source


def _trusts_code(weights_only: bool | None, pickle_module: Any) -> bool:
    def asked(variable: str) -> bool:
        return os.environ.get(variable, "").lower() in ("1", "y", "yes", "true")

    if asked("TORCH_FORCE_WEIGHTS_ONLY_LOAD"):
        weights_only = True
    elif weights_only is None:
        weights_only = pickle_module is None and not asked("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD")
    if weights_only and pickle_module is not None:
        raise RuntimeError("weights_only=True cannot vouch for another pickle_module; drop one of the two")
    return not weights_only


def _mapped(path: str, stream: IO[bytes], size: int) -> UntypedStorage:
    if _options.load.mmap_flags != MAP_SHARED:
        return _C.map_file(stream.fileno(), size, False).untyped_storage()
    if not os.path.samestat(os.stat(path), os.fstat(stream.fileno())):
        raise RuntimeError(
            f"a save to {path} is under way or was cut off, so it cannot be mapped for writing"
        )
    return UntypedStorage.from_file(path, shared=True, nbytes=size)


def read_path(
    path: str | bytes | os.PathLike[str], new_reader: Callable[[], Reader], mmap: bool = False
) -> tuple[Any, Reader]:
    """The object in a file, and the reader that built it."""

    def read(stream: IO[bytes]) -> tuple[Any, Reader]:
        reader = new_reader()
        source = Source(stream) if stream.seekable() else Source(io.BytesIO(stream.read()))
        return reader.read(source, _mapped(os.fsdecode(path), stream, source.size) if mmap else None), reader

    return read_whole(os.fsdecode(path), read)


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save`, PyTorch or safetensors wrote.

    Unless `weights_only` is False, no code that the file names is run. With `mmap`, tensors view the file's
    pages, and writes to them stay private unless `set_default_mmap_options` says otherwise.
    """
    mmap = _options.load.mmap if mmap is None else mmap
    trust = "code" if _trusts_code(weights_only, pickle_module) else "weights"
    new_reader = partial(Reader, trust, map_location, pickle_module or pickle, **pickle_load_args)
    if isinstance(f, bytes) and b"\0" in f:
        raise AttributeError("load() reads from a path or a binary file; wrap a file's content in io.BytesIO")
    if isinstance(f, str | bytes | os.PathLike):
        return _or_script(lambda: read_path(f, new_reader, bool(mmap))[0], lambda: f, trust, map_location)
    if mmap:
        raise ValueError("mmap=True needs a path, not an open file")
    if not hasattr(f, "read"):
        raise AttributeError(f"load() reads from a path or a binary file, not from {type(f).__name__}")
    can_seek = f.seekable() if hasattr(f, "seekable") else hasattr(f, "seek")
    stream = f if can_seek else io.BytesIO(f.read())
    start = stream.tell()

    def rewound() -> IO[bytes]:
        stream.seek(start)
        return stream

    read = partial(read_unmixed, stream, lambda: new_reader().read(Source(stream)))
    return _or_script(read, rewound, trust, map_location)


def _or_script(
    read: Callable[[], Any], file: Callable[[], Any], trust: str, map_location: MapLocation
) -> Any:
    try:
        return read()
    except IsTorchScript:
        if trust != "code":
            raise
    warnings.warn("the file is a TorchScript archive, so load() passes it to jit.load()", stacklevel=3)
    return upcalls.jit.load(file(), map_location)


def get_unsafe_globals_in_checkpoint(f: str | os.PathLike[str] | IO[bytes]) -> list[str]:
    """The classes and functions that the file names and `weights_only` does not allow. None is run."""
    new_reader = partial(Reader, "nothing", "meta", encoding="latin1")
    if isinstance(f, str | os.PathLike):
        _, reader = read_path(f, new_reader)
    else:
        (reader := new_reader()).read(Source(f))
    return list(reader.unsafe_names)
