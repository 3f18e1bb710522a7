"""`load`."""

from __future__ import annotations

import contextlib
import io
import os
import pickle
from collections.abc import Callable
from typing import IO, Any, TypeAlias

import penlight
from penlight import _C, _types
from penlight._defaults import resolve_device
from penlight._dtypes import uint8
from penlight.serialization import _archive, _legacy
from penlight.serialization._allowed import find_allowed
from penlight.serialization._names import from_torch, lacking, modern, to_torch
from penlight.serialization._scan import scan
from penlight.serialization._stand_ins import (
    STAND_IN_FUNCTIONS,
    ScriptUnpickler,
    script_weights,
    stand_in_class,
)
from penlight.serialization._streams import CorruptCheckpoint, Source
from penlight.storage import STORAGE_TYPES, TypedStorage, UntypedStorage

MapLocation: TypeAlias = Callable[[Any, str], Any] | _types.device | str | dict[str, str] | None
Fetch: TypeAlias = Callable[[str, int, int, str], UntypedStorage]  # key, bytes, item size, device

_HEAD_BYTES = 512


def _what_it_is(head: bytes) -> str:
    """Names the files that people mistake for a checkpoint."""
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; fetch the real file with `git lfs pull`"
    if text.startswith((b"<!doctype", b"<html", b"<head", b"<?xml", b"<!--")):
        return "an HTML page or XML reply, perhaps from a download that failed or needed a login"
    if head[4:9] == b"\0\0\0\0{":
        return "a safetensors file; read it with safetensors.torch.load_file"
    if head.startswith(b"\x1f\x8b"):
        return "compressed with gzip; unpack it first"
    if head[257:262] == b"ustar":
        return (
            "a tar archive; unpack it first, or if it is a checkpoint from 2017, save it again with PyTorch"
        )
    if _archive.MAGIC.startswith(head) or (head.startswith(b"\x80") and len(head) < 16):
        return "cut off after its first few bytes"
    if head.startswith(b"\x80"):
        return "a plain pickle; read it with pickle.load"
    return f"of an unknown kind, and begins with {head[:16]!r}"


class Reader:
    """One reading of one checkpoint.

    `trust` is `code` (anything that the file names is imported), `weights` (only what is allowed) or
    `nothing` (anything else becomes an inert stand-in).
    """

    def __init__(
        self, trust: str, map_location: MapLocation, pickle_module: Any = pickle, **options: Any
    ) -> None:
        self.trust, self.map_location = trust, map_location
        self.pickle_module, self.options = pickle_module, {"encoding": "utf-8"} | options
        self.storages: dict[str, UntypedStorage] = {}
        self.format = ""
        self.in_callers_code = False  # an error there is no sign of damage
        self.unsafe_names: dict[str, None] = {}  # of what became stand-ins, in order

    def read(self, source: Source, mapping: UntypedStorage | None = None) -> Any:
        head = source.read(_HEAD_BYTES)
        source.seek(0)
        if not head:
            raise EOFError(
                "the file is empty, or the stream is at its end, so there is no checkpoint to read"
            )
        if head.startswith(_archive.MAGIC):
            with contextlib.closing(_archive.Archive(source, mapping)) as archive:
                return self._read_archive(archive)
        if head.startswith(b"\x80") and _legacy.MAGIC_BYTES in head[:32]:
            if mapping is not None:
                raise RuntimeError(
                    "mmap=True needs the zip format; load the file without it, and save it again"
                )
            return self._read_legacy(source)
        raise NotACheckpoint(f"this is no checkpoint: the file is {_what_it_is(head)}")

    def _read_archive(self, archive: _archive.Archive) -> Any:
        def fetch(key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
            archive.entry(f"data/{key}", nbytes)
            return archive.storage(key, nbytes) if device == "cpu" else UntypedStorage(nbytes, device=device)

        is_script = "constants.pkl" in archive.entries
        self.format = "TorchScript" if is_script else "zip"
        root = self._unpickle(
            io.BytesIO(archive.read("data.pkl")), "nothing" if is_script else self.trust, fetch
        )
        return script_weights(root, archive) if is_script else root

    def _read_legacy(self, source: Source) -> Any:
        self.format = "legacy"
        storages = _legacy.Storages(source)
        _, version, machine = (self._unpickle(source, "weights", storages.reserve) for _ in range(3))
        if (
            version != _legacy.VERSION
            or not isinstance(machine, dict)
            or machine.get("little_endian") is not True
        ):
            raise CorruptCheckpoint(
                "the checkpoint's header is damaged, or is of an unknown version or byte order"
            )
        root = self._unpickle(source, self.trust, storages.reserve)
        storages.fill(self._unpickle(source, "weights", storages.reserve))
        return root

    def _unpickle(self, stream: Any, trust: str, fetch: Fetch) -> Any:
        start = stream.tell()
        scan(stream, weights_only=trust != "code")
        length = stream.tell() - start
        stream.seek(start)
        unsafe_names = self.unsafe_names
        base: Any = ScriptUnpickler if self.format == "TorchScript" else self.pickle_module.Unpickler

        # Only the cycle collector frees a class, so this one must not hold the reader and its storages.
        class Unpickler(base):
            load_storage: Callable[[Any], Any]

            def find_class(self, module: str, name: str) -> Any:
                module, name = modern(module, name)
                if trust == "nothing" and find_allowed(module, name) is None:
                    unsafe_names[f"{module}.{name}"] = None
                return _find(module, name, trust, super().find_class)

            def persistent_load(self, reference: Any) -> Any:
                return reference[1] if reference[0] in ("module", b"module") else self.load_storage(reference)

        unpickler = Unpickler(io.BytesIO(stream.read(length)), **self.options)
        unpickler.load_storage = lambda reference: self._storage(reference, fetch)
        try:
            return unpickler.load()
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, EOFError) as error:
            if trust == "code" or self.in_callers_code:
                raise
            raise pickle.UnpicklingError(f"the checkpoint's content is damaged ({error!r})") from error

    def _storage(self, reference: Any, fetch: Fetch) -> TypedStorage | UntypedStorage:
        tag, kind, key, location, count, *view = reference
        if tag not in ("storage", b"storage") or kind not in (UntypedStorage, *STORAGE_TYPES.values()):
            name = getattr(kind, "full_name", kind)
            raise pickle.UnpicklingError(
                f"the checkpoint refers to data of a kind that penlight lacks: {name!r}"
            )
        if type(count) is not int or count < 0:
            raise CorruptCheckpoint(f"the checkpoint declares a storage of {count!r} elements")
        dtype, key = getattr(kind, "dtype", uint8), str(key)
        if key not in self.storages:
            place = location.decode() if isinstance(location, bytes) else location
            self.storages[key] = self._placed(
                place, lambda device: fetch(key, count * dtype.itemsize, dtype.itemsize, device)
            )
        storage = self.storages[key]
        if view and view[0] is not None:  # the oldest files can name a part of a storage
            _, first, length = view[0]
            storage = storage[first * dtype.itemsize : (first + length) * dtype.itemsize]
        return storage if kind is UntypedStorage else TypedStorage(wrap_storage=storage, dtype=dtype)

    def _placed(self, location: str, fetch_to: Callable[[str], UntypedStorage]) -> UntypedStorage:
        mapping = self.map_location
        if callable(mapping):
            storage = fetch_to("cpu")
            self.in_callers_code = True
            chosen = mapping(storage, location)
            storage = (default_restore_location(storage, location) if chosen is None else chosen).untyped()
            self.in_callers_code = False
            return storage
        wanted = str(mapping.get(location, location) if isinstance(mapping, dict) else mapping or location)
        return fetch_to(_check_available(wanted))


class NotACheckpoint(pickle.UnpicklingError, RuntimeError):
    """The file is something else. PyTorch raises either of these types, by chance of the first bytes."""


def _check_available(location: str) -> str:
    try:
        return str(resolve_device(location))
    except RuntimeError as error:
        raise RuntimeError(
            f"the checkpoint's tensors would go to {location}, but {error}; pass map_location='cpu'"
        ) from None


def default_restore_location(storage: Any, location: str) -> Any:
    """The storage on the device that `location` names. A `map_location` function can call this."""
    return storage.to(device=_check_available(location))


def _find(module: str, name: str, trust: str, import_it: Callable[[str, str], Any]) -> Any:
    if trust != "nothing" and (kind := lacking(module, name)):
        raise pickle.UnpicklingError(f"the checkpoint holds {kind} tensors, which penlight does not provide")
    if trust == "code":
        if name == "_VariableFunctionsClass":  # PyTorch pickles `torch.relu` as an attribute of this
            return penlight
        return import_it(*from_torch(module, name))
    if trust == "nothing" and (function := STAND_IN_FUNCTIONS.get(f"{to_torch(module)}.{name}")):
        return function
    if (allowed := find_allowed(module, name)) is not None:
        return allowed
    if trust == "nothing":
        return stand_in_class(module, name)
    raise pickle.UnpicklingError(
        f"the checkpoint names {module}.{name}, which weights_only=True does not allow. "
        "If that is safe to call, pass it to torch.serialization.add_safe_globals; "
        "if you trust the whole file to run code, pass weights_only=False"
    )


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


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: MapLocation = None,
    pickle_module: Any = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    **pickle_load_args: Any,
) -> Any:
    """Reads what `save` or PyTorch wrote; from a TorchScript or C++ archive, the state dict.

    Unless `weights_only` is False, no code that the file names is run. With `mmap`, tensors view the file's
    pages, and writes to them stay private.
    """
    if not (callable(map_location) or isinstance(map_location, _types.device | str | dict | None)):
        raise TypeError(f"map_location is a device, a dict or a function, not {type(map_location).__name__}")
    trust = "code" if _trusts_code(weights_only, pickle_module) else "weights"
    reader = Reader(trust, map_location, pickle_module or pickle, **pickle_load_args)
    if isinstance(f, bytes) and b"\0" in f:
        raise AttributeError("load() reads from a path or a binary file; wrap a file's content in io.BytesIO")
    if isinstance(f, str | bytes | os.PathLike):
        with open(f, "rb") as stream:
            source = Source(stream) if stream.seekable() else Source(io.BytesIO(stream.read()))
            mapping = _C.map_file(stream.fileno(), source.size, False).untyped_storage() if mmap else None
            return reader.read(source, mapping)
    if mmap:
        raise ValueError("mmap=True needs a path, not an open file")
    if not hasattr(f, "read"):
        raise AttributeError(f"load() reads from a path or a binary file, not from {type(f).__name__}")
    can_seek = f.seekable() if hasattr(f, "seekable") else hasattr(f, "seek")
    return reader.read(Source(f if can_seek else io.BytesIO(f.read())))


def get_unsafe_globals_in_checkpoint(f: str | os.PathLike[str] | IO[bytes]) -> list[str]:
    """The classes and functions that the file names and `weights_only` does not allow. None is run."""
    reader = Reader("nothing", "meta")
    with open(f, "rb") if isinstance(f, str | os.PathLike) else contextlib.nullcontext(f) as stream:
        reader.read(Source(stream))
    return list(reader.unsafe_names)
