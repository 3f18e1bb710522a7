"""Follows imports through installed libraries by reading their source. None of it is run."""

from __future__ import annotations

import ast
import gc
import importlib.util
import re
import sys
import warnings
from collections.abc import Iterator
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path

from penlight._compat.uses import Context, Import, Use, Uses, When

UNREADABLE = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)
_PLAIN_IMPORT = re.compile(rb"^(?:from [\w.]+ import (?:\([^)]*\)|[\w, *]+)|import [\w., ]+)", re.MULTILINE)


def parse(source: str | bytes) -> ast.Module:
    gc.disable()  # a tree has no cycles, and looking for them takes as long as parsing
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    finally:
        gc.enable()


def _imports_alone(source: bytes) -> ast.Module:
    """Most files that a program imports never name torch, and parsing them would take most of the time."""
    try:
        return parse(b"\n".join(_PLAIN_IMPORT.findall(source)))
    except SyntaxError:  # a line of a docstring
        return parse(source)


class Follower:
    """Finds modules as Python would with `folders` first on its path, and reads each once."""

    def __init__(self, folders: list[str], thorough: bool) -> None:
        self._folders, self._thorough = folders, thorough
        self._specs: dict[str, ModuleSpec | None] = {}
        self._read: dict[str, Uses] = {}
        self._seen: dict[str, list[Context]] = {}
        self._steps: set[tuple[str, tuple[str, ...], Context]] = set()
        self.unread: dict[Path, Exception] = {}

    @property
    def files(self) -> set[Path]:
        return {Path(file) for file in self._read} - self.unread.keys()

    def _spec(self, module: str) -> ModuleSpec | None:
        if module not in self._specs:
            parent, _, name = module.rpartition(".")
            if parent:
                places = (package := self._spec(parent)) and package.submodule_search_locations
                spec = PathFinder.find_spec(name, list(places)) if places else None
            elif not name or name in sys.stdlib_module_names or name == "__main__":
                spec = None
            elif not (spec := PathFinder.find_spec(name, self._folders)) or not spec.origin:
                spec = importlib.util.find_spec(name) or spec  # a bare folder yields to an installed package
            self._specs[module] = spec
        return self._specs[module]

    def _uses(self, file: str) -> Uses:
        if file not in self._read:
            uses = self._read[file] = Uses(self._thorough)
            try:
                source = Path(file).read_bytes()
                is_whole = b"torch" in source or b"penlight" in source or file.endswith("__init__.py")
                uses.read(parse(source) if is_whole else _imports_alone(source))
            except UNREADABLE as error:
                self.unread[Path(file)] = error
        return self._read[file]

    def gaps(self, first: Import) -> Iterator[tuple[Path, Use]]:
        """The gaps in what the import loads, but for those that an earlier one has reached as surely."""
        pending = [(first.module, tuple(first.names.values()), first.context)]
        while pending:
            module, names, context = step = pending.pop()
            # The name of the program's own package is not known, so a relative import stays relative.
            if module.startswith(".") or step in self._steps:
                continue
            self._steps.add(step)
            pending += [(f"{module}.{name}", (), context) for name in names]
            if parent := module.rpartition(".")[0]:
                pending.append((parent, (), context))
            spec = self._spec(module)
            if spec is None or not (file := spec.origin or "").endswith(".py"):
                continue
            uses, seen = self._uses(file), self._seen.setdefault(module, [])
            is_new = not any(each.when <= context.when and each.caught <= context.caught for each in seen)
            if is_new:
                seen.append(context)
                yield from ((Path(file), u._replace(context=u.context.within(context))) for u in uses.gaps)
            package = module if spec.submodule_search_locations is not None else parent
            for each in reversed(uses.imports):
                if each.context.when < When.LATER:
                    if is_new:
                        inner = each.context.within(context)
                        pending.append((_absolute(each.module, package), tuple(each.names.values()), inner))
                elif package == module and each.module.startswith((".", f"{module}.")):
                    # A lazy package loads the members that are asked for.
                    taken = tuple(each.names[name] for name in names if name in each.names)
                    pending += [(_absolute(each.module, package), taken, context)] if taken else []


def _absolute(module: str, package: str) -> str:
    try:
        return importlib.util.resolve_name(module, package)
    except ImportError:
        return module
