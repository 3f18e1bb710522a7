"""Tells the formats apart, and builds the object that a checkpoint holds."""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

from penlight import _utils
from penlight._core.dtypes import uint8
from penlight._core.storage import STORAGE_TYPES, TypedStorage, UntypedStorage
from penlight._core.tensor import Tensor
from penlight._quantized.filling import filled_at_the_end
from penlight.serialization import _archive, _legacy, _safetensors, _tar, _unpicklers
from penlight.serialization._in_place import named_draft
from penlight.serialization._placement import MapLocation, Placement
from penlight.serialization._refusals import (
    UndecodableText,
    Unloadable,
    check_provided,
    kind_of_file,
    not_a_checkpoint,
)
from penlight.serialization._scan import scan
from penlight.serialization._stand_ins import ScriptUnpickler, script_weights
from penlight.serialization._streams import CorruptCheckpoint, Source

Fetch: TypeAlias = Callable[[str, int, int, str], UntypedStorage]  # key, bytes, item size, device

_HEAD_BYTES = 512


class IsTorchScript(RuntimeError):
    """The file is for `jit.load`."""


def _no_references(reference: Any) -> Any:
    raise CorruptCheckpoint("the checkpoint's header refers to data: it is damaged")


class Reader:
    """One reading of one checkpoint.

    `trust` is `code` (anything that the file names is imported), `weights` (only what is allowed) or
    `nothing` (anything else becomes an inert stand-in).
    """

    def __init__(
        self, trust: str, map_location: MapLocation, pickle_module: Any = pickle, **options: Any
    ) -> None:
        self.trust, self.placement = trust, Placement(map_location)
        self.pickle_module, self.options = pickle_module, {"encoding": "utf-8"} | options
        self.storages: dict[str, UntypedStorage] = {}
        self.format = ""
        self.unsafe_names: dict[str, None] = {}  # of what became stand-ins, in order
        self._is_big_endian = False
        self._unswapped: set[UntypedStorage] = set()  # big-endian, and of a dtype that only a tensor tells

    def read(self, source: Source, mapping: UntypedStorage | None = None) -> Any:
        head = source.read(_HEAD_BYTES)
        source.seek(0)
        if not head:
            raise EOFError(
                "the file is empty, or the stream is at its end, so there is no checkpoint to read"
            )
        if draft := named_draft(head):
            raise CorruptCheckpoint(
                f"a save to this file is under way or was cut off; its whole content is in {draft}, "
                "in the folder where it was saved, and load() finds it there if given the file's path"
            )
        if head.startswith(_archive.MAGIC):
            with contextlib.closing(_archive.Archive(source, mapping)) as archive:
                return self._read_archive(archive)
        if _safetensors.is_safetensors(head):
            return self._read_safetensors(source, mapping)
        if not _legacy.is_legacy(head) and not _tar.is_tar(head):
            raise not_a_checkpoint(kind_of_file(head))
        if mapping is not None:
            raise RuntimeError("mmap=True needs the zip format; load the file without it, and save it again")
        return self._read_legacy(source) if _legacy.is_legacy(head) else self._read_tar(source)

    def _read_archive(self, archive: _archive.Archive) -> Any:
        def fetch(key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
            archive.entry(f"data/{key}", nbytes)
            return archive.storage(key, nbytes) if device == "cpu" else UntypedStorage(nbytes, device=device)

        is_script = "constants.pkl" in archive.entries
        if is_script and self.trust != "nothing":
            raise IsTorchScript(
                "the file is a TorchScript or C++ archive, which holds code as well as weights; "
                "use torch.jit.load(f), which runs only ops, and .state_dict() for the weights"
            )
        self.format, self._is_big_endian = "TorchScript" if is_script else "zip", archive.is_big_endian
        pickled = io.BytesIO(archive.read("data.pkl"))
        root = self._unpickle(pickled, "nothing" if is_script else self.trust, partial(self._resolve, fetch))
        return script_weights(root, archive) if is_script else root

    def _read_legacy(self, source: Source) -> Any:
        self.format = "legacy"
        _, version, machine = (self._plain_value(source) for _ in range(3))
        if version != _legacy.VERSION or not isinstance(machine, dict):
            raise CorruptCheckpoint("the checkpoint's header is damaged, or is of an unknown version")
        storages = _legacy.Storages(source)
        with filled_at_the_end():
            root = self._unpickle(source, self.trust, partial(self._resolve, storages.reserve))
            storages.fill(self._plain_value(source), self.storages)
        return root

    def _read_tar(self, source: Source) -> Any:
        self.format = "tar"
        archive = _tar.Tar(source, self._plain_value, self._storage)
        return self._unpickle(archive.read_data(), self.trust, archive.resolve)

    def _read_safetensors(self, source: Source, mapping: UntypedStorage | None) -> dict[str, Tensor]:
        def fetch(entry: _safetensors.Entry, device: str) -> UntypedStorage:
            if mapping is not None and device == "cpu" and entry.start % entry.dtype.itemsize == 0:
                return mapping[entry.start : entry.end]
            return source.storage_at(entry.start, entry.end - entry.start, device)

        self.format, tensors = "safetensors", {}
        trust = "nothing" if self.trust == "nothing" else "weights"
        rebuild = self._find(trust, "torch._utils", "_rebuild_tensor_v3", None)
        for number, entry in enumerate(_safetensors.entries(source)):
            storage = self.storages[str(number)] = self.placement.place("cpu", partial(fetch, entry))
            tensors[entry.name] = rebuild(storage, 0, entry.shape, entry.strides, False, None, entry.dtype)
        return tensors

    def _plain_value(self, stream: Any) -> Any:
        return self._unpickle(stream, "weights", _no_references)

    def _unpickle(self, stream: Any, trust: str, resolve: Callable[[Any], Any]) -> Any:
        start = stream.tell()
        scan(stream, weights_only=trust != "code")
        length = stream.tell() - start
        stream.seek(start)
        module, options = self.pickle_module, self.options
        if trust != "code" and module is not pickle:  # the options may be ones that only that module knows
            module, options = pickle, {"encoding": options["encoding"]}
        base = ScriptUnpickler if self.format == "TorchScript" else module.Unpickler
        pickled, find = io.BytesIO(stream.read(length)), partial(self._find, trust)
        unpickler = _unpicklers.unpickler(base, pickled, find, resolve, options)
        try:
            return unpickler.load()
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, EOFError) as error:
            if trust == "code" or self.placement.in_callers_code:
                raise
            if isinstance(error, UnicodeDecodeError):
                advice = f"{error.reason}; if Python 2 saved the checkpoint, pass encoding='latin1'"
                raise UndecodableText(error.encoding, error.object, error.start, error.end, advice) from None
            raise pickle.UnpicklingError(f"the checkpoint's content is damaged ({error!r})") from error

    def _find(self, trust: str, module: str, name: str, import_it: Any) -> Any:
        if trust == "code":
            found = _unpicklers.find_trusted(module, name, import_it)
        elif trust == "weights":
            found = _unpicklers.find_weights(module, name)
        else:
            found = _unpicklers.find_inert(module, name, self.unsafe_names)
        if found is _utils._rebuild_device_tensor_from_cpu_tensor:  # and from NumPy, the same function
            return self._rebuild_device_tensor
        if found is _utils._rebuild_wrapper_subclass:
            return self._rebuild_wrapper
        if self._is_big_endian and name == "_rebuild_tensor_v3":
            return self._swapping(found)
        return found

    def _rebuild_wrapper(self, cls: type, *args: Any) -> Tensor:
        dtype, size, stride, offset, layout, device, requires_grad = args
        chosen = self.placement.place(str(device), lambda place: UntypedStorage(device=place)).device
        return _utils._rebuild_wrapper_subclass(
            cls, dtype, size, stride, offset, layout, chosen, requires_grad
        )

    def _rebuild_device_tensor(self, data: Any, dtype: Any, device: Any, requires_grad: bool) -> Tensor:
        chosen = self.placement.place(str(device), lambda place: UntypedStorage(device=place)).device
        return _utils._rebuild_device_tensor_from_cpu_tensor(data, dtype, chosen, requires_grad)

    def _swapping(self, rebuild: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def _rebuild_swapped(storage: Any, *args: Any) -> Tensor:
            tensor = rebuild(storage, *args)
            if storage in self._unswapped:
                self._unswapped.remove(storage)
                storage.byteswap(tensor.dtype)
            return tensor

        return _rebuild_swapped

    def _resolve(self, fetch: Fetch, reference: Any) -> Any:
        return reference[1] if reference[0] in ("module", b"module") else self._storage(reference, fetch)

    def _storage(self, reference: Any, fetch: Fetch) -> TypedStorage | UntypedStorage:
        tag, kind, key, location, count, *view = reference
        if tag not in ("storage", b"storage") or kind not in (UntypedStorage, *STORAGE_TYPES.values()):
            name = getattr(kind, "full_name", kind)
            check_provided(str(name))
            raise Unloadable(f"the checkpoint refers to data of a kind that penlight lacks: {name!r}")
        if type(count) is not int or count < 0:
            raise CorruptCheckpoint(f"the checkpoint declares a storage of {count!r} elements")
        dtype, key = getattr(kind, "dtype", uint8), str(key)

        def fetch_to(device: str) -> UntypedStorage:
            storage = fetch(key, count * dtype.itemsize, dtype.itemsize, device)
            if self._is_big_endian:
                storage.byteswap(dtype)
            return storage

        if key not in self.storages:
            self.storages[key] = self.placement.place(location, fetch_to)
            if self._is_big_endian and kind is UntypedStorage:
                self._unswapped.add(self.storages[key])
        storage = self.storages[key]
        if view and view[0] is not None:  # the oldest files can name a part of a storage
            _, first, length = view[0]
            storage = storage[first * dtype.itemsize : (first + length) * dtype.itemsize]
        return storage if kind is UntypedStorage else TypedStorage(wrap_storage=storage, dtype=dtype)
