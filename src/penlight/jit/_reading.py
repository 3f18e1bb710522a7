"""`load`."""

from __future__ import annotations

import contextlib
import io
import os
from functools import partial
from typing import IO, Any

from penlight._core.storage import UntypedStorage
from penlight.jit._loaded import LoadedModule
from penlight.jit._program import MOST_CODE_BYTES, Program, damaged
from penlight.jit._unpickling import Unpickler
from penlight.serialization._archive import MAGIC, Archive
from penlight.serialization._in_place import read_unmixed
from penlight.serialization._load import read_path
from penlight.serialization._placement import MapLocation
from penlight.serialization._reader import Reader
from penlight.serialization._refusals import kind_of_file
from penlight.serialization._streams import Source

MOST_PICKLE_BYTES = 32 << 20
NEWEST_VERSION = 10


class _ScriptReader(Reader):
    def __init__(self, map_location: MapLocation, extra_names: list[str]) -> None:
        super().__init__("nothing", map_location)
        self.extra: dict[str, bytes] = dict.fromkeys(extra_names, b"")

    def read(self, source: Source, mapping: UntypedStorage | None = None) -> Any:
        head = source.read(512)
        source.seek(0)
        if not head.startswith(MAGIC):
            raise RuntimeError(
                f"jit.load needs a TorchScript archive, but this is {kind_of_file(head) or 'none'}"
            )
        try:
            with contextlib.closing(Archive(source, mapping)) as archive:
                return self._read_archive(archive)
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
            if self.placement.in_callers_code:
                raise
            raise damaged(f"{type(error).__name__}: {str(error)[:300]}") from error

    def _read_archive(self, archive: Archive) -> Any:
        entries, self._is_big_endian = archive.entries, archive.is_big_endian
        if "constants.pkl" not in entries:
            raise RuntimeError(
                "the file has no constants.pkl, so it is no TorchScript archive; try torch.load"
            )
        marks = [
            name for name in (".data/version", "version") if name in entries and entries[name].file_size < 20
        ]
        if not marks or (version := int(archive.read(marks[0]))) > NEWEST_VERSION:
            raise RuntimeError(
                f"the archive gives no version, or one after {NEWEST_VERSION}, which is the newest known"
            )
        files = [name for name in entries if name.startswith("code/") and name.endswith(".py")]
        for names, most in ((files, MOST_CODE_BYTES), (["data.pkl", "constants.pkl"], MOST_PICKLE_BYTES)):
            if sum(entries[name].file_size for name in names) > most:
                raise damaged(f"{names[0].partition('/')[0]} has more than {most >> 20} MiB")
        sources = {name[5:-3].replace("/", "."): archive.read(name).decode("latin1") for name in files}
        # The constants' storages are numbered from 0 too.
        entries |= {f"data/{name}": entry for name, entry in entries.items() if name.startswith("constants/")}
        program = Program(sources, version)
        program.define(self._value(archive, program, "constants.pkl", "constants/"))
        root = self._value(archive, program, "data.pkl", "")
        if not isinstance(root, LoadedModule):
            raise damaged("it holds no module")
        self.extra |= {
            name: archive.read(f"extra/{name}") for name in self.extra if f"extra/{name}" in entries
        }
        return root

    def _value(self, archive: Archive, program: Program, name: str, folder: str) -> Any:
        def fetch(key: str, nbytes: int, item_size: int, device: str) -> UntypedStorage:
            archive.entry(f"data/{key}", nbytes)
            return archive.storage(key, nbytes) if device == "cpu" else UntypedStorage(nbytes, device=device)

        def storage(reference: Any) -> Any:
            tag, kind, key, *rest = reference
            is_shared = f"{folder}{key}" not in archive.entries  # files for mobile have one table
            return self._storage((tag, kind, key if is_shared else folder + key, *rest), fetch)

        return Unpickler(program, storage).load(archive.read(name))


def load(
    f: str | os.PathLike[str] | IO[bytes],
    map_location: MapLocation = None,
    _extra_files: dict[str, Any] | None = None,
    _restore_shapes: bool = False,
) -> LoadedModule:
    """Reads a module that TorchScript or C++ saved. Its code is interpreted, and can call only ops.

    Each key of `_extra_files` gets the bytes that were saved under that name.
    """
    new_reader = partial(_ScriptReader, map_location, list(_extra_files or ()))
    reader: Any
    if isinstance(f, str | os.PathLike):
        if not os.path.exists(f) or os.path.isdir(f):
            raise ValueError(f"jit.load needs a file, and there is none at {os.fspath(f)}")
        module, reader = read_path(f, new_reader)
    else:
        stream = f if getattr(f, "seekable", bool)() else io.BytesIO(f.read())
        module = read_unmixed(stream, partial((reader := new_reader()).read, Source(stream)))
    if _extra_files is not None:
        _extra_files.update(reader.extra)
    return module
