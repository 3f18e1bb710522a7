"""Fills the wheel from the checkout around this folder, so that the alias has no second copy to go stale."""

import ast
import pkgutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PENLIGHT = Path(__file__).resolve().parent.parent / "src" / "penlight"
SITE = PENLIGHT / "_compat" / "site"

ROOT_TYPES = """\
from penlight import *
from penlight import _C as _C, __version__ as __version__, _dynamo as _dynamo
"""
# Python runs one of these only if another thread is still importing `torch`.
SIGNPOST = '''\
"""Leads editors and type checkers to penlight.{name}, which takes this module's place."""

import sys
import typing

import torch
from penlight.{name} import *

sys.modules[__name__] = sys.modules["penlight.{name}"]

if typing.TYPE_CHECKING:
    {declarations}
'''


def public_modules(folder: Path) -> dict[str, bool]:
    """Whether each is a package."""
    found = pkgutil.iter_modules([str(PENLIGHT / folder)])
    return {module.name: module.ispkg for module in found if not module.name.startswith("_")}


def names_in(source: Path) -> set[str]:
    """What a module defines or takes from penlight. `import *` misses those that `__all__` leaves out."""
    names = set()
    for node in ast.parse(source.read_bytes()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.ImportFrom) and str(node.module).startswith("penlight"):
            names.update(alias.asname or alias.name for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                names.update(map(ast.unparse, getattr(target, "elts", [target])))
    return set(filter(str.isidentifier, names))


def signposts(folder: Path) -> Iterator[tuple[Path, str]]:
    for stem, is_package in public_modules(folder).items():
        path = folder / stem
        file = path / "__init__.py" if is_package else path.with_suffix(".py")
        module, names = ".".join(path.parts), names_in(PENLIGHT / file)
        lines = [f"from penlight.{module} import {name} as {name}" for name in names if name[:2] != "__"]
        if "__getattr__" in names:
            lines.append("def __getattr__(name: str) -> typing.Any: ...")
        if is_package:  # where a function hides its module, as autograd.gradcheck does, it stays hidden
            lines += [f"from . import {name} as {name}" for name in public_modules(path).keys() - names]
            yield from signposts(path)
        yield file, SIGNPOST.format(name=module, declarations="\n    ".join(sorted(lines)) or "pass")


def wheel_files() -> Iterator[tuple[Path, str]]:
    """The packages that `penlight run` puts on the path, and a file in `torch` for each public module."""
    if not SITE.is_dir():
        raise FileNotFoundError(f"{SITE} is missing; build alias/ in its place in penlight's repository")
    for source in SITE.rglob("*.py"):
        yield source.relative_to(SITE), source.read_text(encoding="utf-8")
    children = "".join(f"from . import {name} as {name}\n" for name in public_modules(Path()))
    yield Path("torch/__init__.pyi"), ROOT_TYPES + children
    yield Path("torch/py.typed"), ""
    yield from (("torch" / path, text) for path, text in signposts(Path()))


class Hook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        for path, text in wheel_files():
            file = self.scratch.name / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, encoding="utf-8")
            build_data["force_include"][str(file)] = path.as_posix()

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
