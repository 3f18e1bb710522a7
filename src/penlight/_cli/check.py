"""Lists the PyTorch names that penlight lacks in a program and in the libraries that it imports.

Nothing is run. What stops an import comes first. Status 1 means that there are gaps.
"""

from __future__ import annotations

import argparse
import enum
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from penlight._cli import BAD_USAGE, UsageError
from penlight._compat.following import UNREADABLE, Follower, parse
from penlight._compat.uses import Context, Use, Uses, When

_SHELL_LINE = re.compile(r"^(\s*)(\w+\s*=\s*)?[%!](?![= ]).*", re.MULTILINE)
_HELP_LINE = re.compile(r"^(\?{1,2}[\w.*]+|[\w.*]+\?{1,2})[ \t]*$", re.MULTILINE)


class _Rank(enum.IntEnum):
    STOPS = 0
    OWN = 1
    MAY_STOP = 2
    IN_LIBRARY = 3


_EFFECTS = {
    _Rank.STOPS: ", which stops the import at {}",
    _Rank.MAY_STOP: ", which may stop the import at {}",
    _Rank.IN_LIBRARY: ", in code that the import at {} loads but need not run",
}


class _Finding(NamedTuple):
    rank: _Rank
    place: str
    use: Use
    effect: str = ""


def _sources(file: Path) -> Iterator[tuple[str, str | bytes]]:
    """The code of a file, or of each of a notebook's cells, and how to name its place."""
    if file.suffix != ".ipynb":
        yield f"{file}:", file.read_bytes()
        return
    for number, cell in enumerate(json.loads(file.read_bytes())["cells"], 1):
        code = "".join(cell["source"])
        if cell["cell_type"] == "code" and not re.match(r"%%(?!time|capture)", code):
            yield f"{file}:cell {number}:", _SHELL_LINE.sub(r"\1pass", _HELP_LINE.sub("pass", code))


def _files(path: Path) -> Iterator[Path]:
    """The file itself, or a folder's programs and notebooks, but for hidden folders and environments."""
    if not path.is_dir():
        yield path
    for folder, inner, names in os.walk(path):
        inner[:] = sorted(n for n in inner if n[0] != "." and not Path(folder, n, "pyvenv.cfg").exists())
        yield from (Path(folder, name) for name in sorted(names) if name.endswith((".py", ".ipynb")))


def _findings(file: Path, follower: Follower, own: set[Path]) -> Iterator[_Finding]:
    uses = Uses(thorough=True)
    for place, source in _sources(file):
        uses.read(parse(source))
        for use in sorted(uses.gaps, key=lambda use: (use.line, use.name)):
            stops = use.error in (ImportError, ModuleNotFoundError) and use.context.lets_out(use.error)
            yield _Finding(_Rank.STOPS if stops else _Rank.OWN, f"{place}{use.line}", use)
        for each in uses.imports:  # whenever the program comes to one
            for library, use in follower.gaps(each._replace(context=Context(caught=each.context.caught))):
                if library.resolve() in own:
                    continue
                rank = _Rank.IN_LIBRARY
                if use.context.when < When.LATER and use.context.lets_out(use.error):
                    rank = _Rank.STOPS if use.context.when is When.ALWAYS else _Rank.MAY_STOP
                yield _Finding(
                    rank, f"{library}:{use.line}", use, _EFFECTS[rank].format(f"{place}{each.line}")
                )


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="penlight check", description=__doc__)
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="PATH", help="a program, a notebook or a folder"
    )
    parser.add_argument("--all", action="store_true", help="also list the gaps in the libraries' functions")
    options = parser.parse_args(arguments)
    paths = options.paths
    if absent := [path for path in paths if not path.exists()]:
        raise UsageError(f"{absent[0]} does not exist")
    files = [file for path in paths for file in _files(path)]
    if not files:
        raise UsageError(f"there is no .py or .ipynb file in {', '.join(map(str, paths))}")
    follower = Follower([str(path if path.is_dir() else path.parent) for path in paths], options.all)
    own = {file.resolve() for file in files}
    findings: list[_Finding] = []
    unread: dict[Path, Exception] = {}
    for file in files:
        try:
            findings += _findings(file, follower, own)
        except (*UNREADABLE, LookupError, TypeError) as error:
            unread[file] = error
    libraries = [file for file in follower.files if file.resolve() not in own]
    unread |= {file: error for file, error in follower.unread.items() if file.resolve() not in own}
    for file, cause in unread.items():
        print(f"penlight check: cannot read {file}: {type(cause).__name__}: {cause}", file=sys.stderr)
    shown: dict[tuple[str, str], _Finding] = {}
    for finding in sorted(findings, key=lambda finding: finding.rank):
        if options.all or finding.rank < _Rank.IN_LIBRARY:
            shown.setdefault((finding.place, finding.use.name), finding)
    for _, place, use, effect in shown.values():
        print(f"{place}: {use.name} {use.gap.value}{effect}")
    print(
        f"files read: {len([file for file in files if file not in unread])}, and {len(libraries)} that they "
        f"import; PyTorch names that penlight lacks: {len({name for _, name in shown})}"
    )
    return 1 if any(each.rank <= _Rank.OWN for each in shown.values()) else BAD_USAGE if unread else 0
