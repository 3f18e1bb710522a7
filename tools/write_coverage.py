"""Writes docs/coverage.md from PyTorch's recorded names and the table of import-only ones.

python tools/write_coverage.py [--check]
"""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from penlight._compat.coverage import find_gap, recorded_names
from penlight._names import import_only_table as table

PAGE = Path(__file__).parent.parent / "docs/coverage.md"
TEXT = """\
# Coverage of PyTorch's names

`make coverage` writes this page. `penlight check PATH`
[looks for the same gaps](running.md#checking-a-program) in a program.

A public name is a constant, or a documented function, class or method, of PyTorch 2.13. penlight has
{present:,} of the {total:,} in the namespaces below. This counts names; `make parity` checks what they
compute.

Asking for a missing name raises `AttributeError` or `ImportError`, so `hasattr` is false. A name marked *
exists, but cannot be used: it is import-only, or a dtype or layout that no tensor has. Without a
[GPU](cuda.md), `cuda` and `accelerator` answer that there is no device, and what needs one raises.

| Namespace | Present | Missing |
|---|---|---|
{rows}

## Import-only names

These exist so that other libraries import. The table is `src/penlight/_names/import_only_table.py`.

Calling one of these raises `NotImplementedError`. The classes serve in `isinstance`, in annotations and as
bases.

{refused}

These mark code for a compiler or a tracer, and return the function or class as it is.

{decorators}

These advise parts of PyTorch that penlight does not have, and do nothing.

{hints}

These are constants, settings and descriptions that change nothing, and queries answered as in eager mode.

{values}
"""


def listing(names_by_module: Mapping[str, str | Iterable[str]]) -> str:
    rows = ["| Module | Names |", "|---|---|"]
    for module, names in names_by_module.items():
        names = names.split() if isinstance(names, str) else names
        rows.append(f"| `{f'torch.{module}'.rstrip('.')}` | {' '.join(f'`{name}`' for name in names)} |")
    return "\n".join(rows)


def render() -> str:
    rows, present, total = [], 0, 0
    for namespace, names in recorded_names().items():
        gaps = {name: gap[1].name for name in names if (gap := find_gap(f"{namespace}.{name}"))}
        missing = " ".join(f"`{name}`" + "\\*" * (kind != "MISSING") for name, kind in gaps.items())
        have = len(names) - len(gaps)
        rows.append(f"| `{namespace}` | {have} of {len(names)} | {missing if have else 'all'} |")
        present, total = present + have, total + len(names)
    tables = {name.lower(): listing(getattr(table, name)) for name in ("DECORATORS", "HINTS", "VALUES")}
    tables["refused"] = listing(table.REFUSED | {f"ops.{key}": ops for key, ops in table.REFUSED_OPS.items()})
    return TEXT.format(rows="\n".join(rows), present=present, total=total, **tables)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(render())
    elif PAGE.read_text() != render():
        sys.exit("docs/coverage.md is out of date; run `make coverage`")
