"""Writes the code of a GraphModule with its imports, for a pickle or as a package."""

from __future__ import annotations

import math
import os
import pickle
import sys
import textwrap
import types
from pathlib import Path
from typing import Any

import penlight
from penlight._graph.names import is_identifier, public_path
from penlight.fx._reading import find_member
from penlight.serialization._names import is_torch, to_torch


def _import(name: str, value: Any, package: str) -> str:
    if value is penlight:
        return f"import {package}" + ("" if name == package else f" as {name}")
    if value is types.NoneType:
        return f"{name} = type(None)"
    if isinstance(value, float):
        return f"from math import {'nan' if math.isnan(value) else 'inf'} as {name}"
    module = to_torch(str(getattr(value, "__module__", "")))
    path = public_path(value).removeprefix(f"{module}.")
    first, dot, rest = path.partition(".")
    try:
        is_found = (
            all(map(is_identifier, f"{module}.{path}".split("."))) and find_member(module, path) is value
        )
    except (ImportError, AttributeError):
        is_found = False
    if not is_found:
        raise pickle.PicklingError(f"the graph uses {value!r}, which cannot be imported by its name")
    module = package + module.removeprefix("torch") if is_torch(module) else module
    return f"from {module} import {first} as {name}" + (f"\n{name} = {name}.{rest}" if dot else "")


def import_block(scope: dict[str, Any], package: str = "torch") -> str:
    """The statements that give generated code its globals."""
    return "\n".join(_import(name, value, package) for name, value in scope.items())


_FILE = """\
{imports}
from pathlib import Path as _Path
{wrapped}

class {name}(torch.nn.Module):
    def __init__(self):
        super().__init__()
        members = torch.load(_Path(__file__).with_name("members.pt"), weights_only=False)
{members}
        self.training = {training!r}

{forward}
"""


def to_folder(module: Any, folder: str | os.PathLike[str], name: str) -> None:
    if not is_identifier(name):
        raise ValueError(f"module_name must be an identifier, not {name!r}")
    code = module.graph.python_code("self")
    wrapped, word, rest = code.src.partition("\ndef ")
    needed = [
        node.target.partition(".")[0] for node in module.graph.nodes if node.op in ("get_attr", "call_module")
    ]
    needed += [*module._parameters, *module._buffers, *module._modules, "_in_spec", "_out_spec"]
    members = {key: getattr(module, key) for key in needed if hasattr(module, key)}
    lines = [
        f"self.register_buffer({key!r}, members[{key!r}], {key not in module._non_persistent_buffers_set})"
        if key in module._buffers
        else f"setattr(self, {key!r}, members[{key!r}])"
        for key in members
    ]
    package = "torch" if sys.modules.get("torch") is penlight else "penlight"
    text = _FILE.format(
        imports=import_block(code.globals | {"torch": penlight}, package),
        wrapped=wrapped,
        name=name,
        members=textwrap.indent("\n".join(lines), " " * 8),
        training=bool(module.training),
        forward=textwrap.indent((word + rest).strip(), "    "),
    )
    (folder := Path(folder)).mkdir(parents=True, exist_ok=True)
    penlight.save(members, folder / "members.pt")
    (folder / "module.py").write_text(text, encoding="utf-8")
    (folder / "__init__.py").write_text(f"from .module import {name}\n", encoding="utf-8")
