"""`save`."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import IO, Any

from penlight.jit._loaded import LoadedModule
from penlight.jit._pickling import Pickler
from penlight.jit._reading import NEWEST_VERSION, load
from penlight.jit._script import ScriptFunction, ScriptModule
from penlight.jit._spelling import Unwritable
from penlight.jit._trace import TracedMethod
from penlight.jit._unit import Unit
from penlight.nn import Module
from penlight.serialization._archive_writer import write_entries
from penlight.serialization._save import write_to

Entries = dict[str, bytes | memoryview]


class PlaceholderModule(Module):
    """A saved function is the `forward` of a module."""

    def __init__(self, function: ScriptFunction) -> None:
        super().__init__()
        self._function = function

    def _written_methods(self, unit: Unit) -> dict[str, list[str]]:
        heading, *body = unit.translated(self._function.__wrapped__, "forward", {})
        return {"forward": [heading.replace("(", "(__module, ", 1).replace(", )", ")", 1), *body]}


def entries_of(scripted: Any) -> Entries:
    """All that the archive holds. Nothing is written until this has succeeded."""
    if not isinstance(scripted, ScriptModule | ScriptFunction):
        raise AttributeError(
            f"jit.save needs what jit.script or jit.trace returns, not a {type(scripted).__name__}"
        )
    root: Any = scripted
    if isinstance(scripted, ScriptFunction):
        traced = scripted.__wrapped__
        root = traced.owner if isinstance(traced, TracedMethod) else PlaceholderModule(scripted)
    unit, entries = Unit(), Entries()
    try:
        unit.translate(root)
        for name, value in (("data", root), ("constants", unit.constants)):
            pickler = Pickler(unit.describe, unit.type_of, unit.tuple_fields)
            entries[f"{name}.pkl"] = pickler.dump(value if value is root else tuple(value))
            entries |= {
                f"{name}/{key}": storage.cpu()._memory() for storage, (key, _) in pickler.storages.items()
            }
        version = unit.version(NEWEST_VERSION)
    except Unwritable as error:
        raise RuntimeError(f"TorchScript cannot hold {error}") from None
    entries |= {
        f"code/{path.replace('.', '/')}.py": text.encode("latin1")
        for path, text in unit.files.items()
        if text
    }
    return entries | {"version": f"{version}\n".encode(), "byteorder": b"little"}


def reloaded(entries: Entries) -> LoadedModule:
    write_entries(stream := io.BytesIO(), entries)
    stream.seek(0)
    return load(stream)


def save(
    m: Any, f: str | os.PathLike[str] | IO[bytes], _extra_files: Mapping[str, Any] | None = None
) -> None:
    """Writes a scripted, traced or loaded module or function. A path keeps its old content until the end."""
    entries = entries_of(m)
    for name, content in (_extra_files or {}).items():
        if not isinstance(name, str) or not isinstance(content, str | bytes):
            raise TypeError(
                f"an extra file needs a name, and a str or bytes; {name!r} has a {type(content).__name__}"
            )
        entries[f"extra/{name}"] = content.encode() if isinstance(content, str) else content
    write_to(f, lambda stream: write_entries(stream, entries))
