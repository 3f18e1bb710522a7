"""Lists the PyTorch names in a program that penlight lacks, without running it. Status 1 means some."""

from __future__ import annotations

import argparse
import ast
import json
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from penlight._cli import BAD_USAGE, UsageError
from penlight._compat.coverage import Gap, find_gap, recorded_names

_LIBRARIES = ("torch", "penlight")
# Source does not say what is a tensor, and other objects often have these names.
_COMMON_NAMES = {
    "coalesce",
    "eig",
    "index",
    "indices",
    "lstsq",
    "name",
    "resize",
    "solve",
    "values",
    "volatile",
}
_SHELL_LINE = re.compile(r"^(\s*)(\w+\s*=\s*)?[%!](?![= ]).*", re.MULTILINE)


class _Uses(ast.NodeVisitor):
    """Collects the paths from `torch` that a program uses, by line. It follows imports and simple aliases."""

    def __init__(self) -> None:
        self.paths: list[tuple[int, str]] = []
        self._aliases: dict[str, str] = {}

    def _path(self, node: ast.expr) -> str | None:
        if isinstance(node, ast.Attribute):
            owner = self._path(node.value)
            return owner and f"{owner}.{node.attr}"
        return self._aliases.get(node.id) if isinstance(node, ast.Name) else None

    def _imported(self, line: int, source: str, name: str, meaning: str) -> None:
        self._aliases.pop(name, None)
        if source.partition(".")[0] in _LIBRARIES:
            self.paths.append((line, re.sub("^penlight", "torch", source)))
            self._aliases[name] = re.sub("^penlight", "torch", meaning)

    def visit_Import(self, node: ast.Import) -> None:
        for each in node.names:
            root = each.name.partition(".")[0]
            self._imported(each.lineno, each.name, each.asname or root, each.name if each.asname else root)

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        module = "." * node.level + (node.module or "")
        for each in node.names:
            path = module if each.name == "*" else f"{module}.{each.name}"
            self._imported(each.lineno, path, each.asname or each.name, path)

    def visit_Assign(self, node: ast.Assign) -> None:
        if isinstance(node.value, ast.Constant) and node.value.value is None:
            return  # as in `except ImportError: torch = None`
        self.visit(node.value)
        path = self._path(node.value)
        for target in node.targets:
            self.visit(target)
            if path and isinstance(target, ast.Name) and not find_gap(path):
                self._aliases[target.id] = path

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Store):
            self._aliases.pop(node.id, None)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load):
            self.visit(node.value)
        elif path := self._path(node):
            self.paths.append((node.lineno, path))
        else:
            if node.attr in recorded_names()["torch.Tensor"] and node.attr not in _COMMON_NAMES:
                self.paths.append((node.end_lineno or node.lineno, f"torch.Tensor.{node.attr}"))
            self.visit(node.value)

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        outside = dict(self._aliases)
        self.visit(node.args)
        for parameter in ast.walk(node.args):
            if isinstance(parameter, ast.arg):
                self._aliases.pop(parameter.arg, None)
        self.generic_visit(node)
        self._aliases = outside

    visit_AsyncFunctionDef = visit_Lambda = visit_FunctionDef


def _sources(file: Path) -> Iterator[tuple[str, str | bytes]]:
    """The code of a file, or of each of a notebook's cells, and how to name its place."""
    if file.suffix != ".ipynb":
        yield f"{file}:", file.read_bytes()
        return
    for number, cell in enumerate(json.loads(file.read_bytes())["cells"], 1):
        code = "".join(cell["source"])
        if cell["cell_type"] == "code" and not re.match(r"%%(?!time|capture)", code):
            yield f"{file}:cell {number}:", _SHELL_LINE.sub(r"\1pass", code)


def _gaps(file: Path) -> Iterator[tuple[str, str, Gap]]:
    uses = _Uses()
    for place, source in _sources(file):
        uses.paths.clear()
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
        # A function's body runs after the whole module has been read, so it sees imports that come later.
        for statement in tree.body:
            if isinstance(statement, ast.Import | ast.ImportFrom):
                uses.visit(statement)
        uses.visit(tree)
        found = {(line, gap[0]): gap[1] for line, path in uses.paths if (gap := find_gap(path))}
        yield from ((f"{place}{line}", name, gap) for (line, name), gap in sorted(found.items()))


def _files(path: Path) -> Iterator[Path]:
    """The file itself, or a folder's programs and notebooks, but for hidden folders and environments."""
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(n for n in inner if n[0] != "." and not Path(folder, n, "pyvenv.cfg").exists())
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".ipynb")))


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="penlight check", description=__doc__)
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a program, a notebook or a folder"
    )
    paths = parser.parse_args(arguments).paths
    if absent := [path for path in paths if not path.exists()]:
        raise UsageError(f"{absent[0]} does not exist")
    files = [file for path in paths for file in _files(path)]
    if not files:
        raise UsageError(f"there is no .py or .ipynb file in {', '.join(map(str, paths))}")
    names, unread = set(), 0
    for file in files:
        try:
            for place, name, gap in _gaps(file):
                print(f"{place}: {name} {gap.value}")
                names.add(name)
        except (OSError, SyntaxError, ValueError, LookupError, TypeError, RecursionError) as error:
            print(f"penlight check: cannot read {file}: {type(error).__name__}: {error}", file=sys.stderr)
            unread += 1
    print(f"files read: {len(files) - unread}; PyTorch names that penlight lacks: {len(names)}")
    return 1 if names else BAD_USAGE if unread else 0
