"""`penlight check` lists a program's gaps without running it."""

import json
import os
from pathlib import Path

import pytest

from penlight._cli import UsageError, check

PROGRAM = """\
import torch as th, torch.nothing
import torch.nn.functional as F
from torch import (nn,
                   sparse_bsr_tensor)
from torch.distributed.fsdp import FullyShardedDataParallel as Sharded
raise SystemExit("it ran")
ops = th.linalg
x = ops.nothing(F.relu(nn.Linear(2, 2).weight), F.nothing)
x.to_sparse_bsr().to(th.quint4x2)
def shadowed(nn, values):
    return nn.anything, values.values(), later.nothing
th.backends.cudnn.anything = th.ones(1).shape, th.float32.itemsize
import penlight.optim as later
"""
GAPS = """\
1: torch.nothing is missing
4: torch.sparse_bsr_tensor is missing
5: torch.distributed.fsdp.FullyShardedDataParallel can be imported, but raises when used
8: torch.linalg.nothing is missing
8: torch.nn.functional.nothing is missing
9: torch.Tensor.to_sparse_bsr is missing
9: torch.quint4x2 can be named, but no tensor has it
11: torch.optim.nothing is missing
"""


@pytest.fixture
def checked(tmp_path, monkeypatch, capsys):
    """Writes files, checks their folder, and returns the status, the findings and the errors."""
    monkeypatch.chdir(tmp_path)

    def run(files):
        for name, text in files.items():
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).write_text(text)
        status, printed = check.main(["."]), capsys.readouterr()
        return status, printed.out.splitlines()[:-1], printed.err

    return run


def test_gaps_have_a_file_and_a_line(penlight_command, tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    result = penlight_command("check", "train.py")
    assert result.stdout.splitlines()[:-1] == [f"train.py:{line}" for line in GAPS.splitlines()]
    assert (result.returncode, result.stderr) == (1, "")


def test_the_examples_have_none():
    assert check.main([str(Path(__file__).parents[2] / "examples")]) == 0


def test_folders_are_searched_but_not_environments(checked):
    bad = "import torch.nothing"
    files = {
        "src/a.py": bad,
        ".git/b.py": bad,
        "env/pyvenv.cfg": "",
        "env/c.py": bad,
        "d.py": "from . import torch",
    }
    assert checked(files) == (1, [f"src{os.sep}a.py:1: torch.nothing is missing"], "")


def test_an_optional_import_is_followed(checked):
    program = "try:\n import torch\nexcept ImportError:\n torch = None\ntorch.nothing"
    assert checked({"a.py": program}) == (1, ["a.py:5: torch.nothing is missing"], "")


LIBRARY = {
    "__init__.py": """\
from typing import TYPE_CHECKING
from . import plain
raise SystemExit("it ran")
if TYPE_CHECKING:
    from .lazy import Wanted
    from .unwanted import Other
""",
    "plain.py": '"""\nfrom here import on, it is prose\n"""\nfrom library.deep import (\n    inner,\n)',
    "deep/inner.py": """\
import torch
class A(torch.in_a_base):
    def f(self, x: torch.in_an_annotation = 0):
        return torch.in_a_function
if hasattr(torch, "tested") and torch.tested or torch.cuda.is_available():
    import torch.for_a_gpu
if unknown():
    import torch.on_a_condition
try:
    from torch import guarded
except ImportError:
    from torch import in_the_fallback
try:
    torch.wrongly_guarded
except ImportError:
    pass
torch.patched = 1
torch.patched
try:
    from . import optional
except Exception:
    pass
""",
    "deep/optional.py": "import torch.in_an_optional_part",
    "lazy.py": "import torch.in_a_lazy_part",
    "unwanted.py": "import torch.never_loaded",
}


def test_imports_are_followed_and_what_stops_them_comes_first(tmp_path, monkeypatch, capsys):
    for name, text in LIBRARY.items():
        (file := tmp_path / "site/library" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "site")
    monkeypatch.chdir(tmp_path)
    Path("job.py").write_text("import torch\ntorch.own\nfrom library import Wanted")

    def findings(*flags):
        assert check.main([*flags, "job.py"]) == 1
        lines = capsys.readouterr().out.splitlines()[:-1]
        return [(line.split()[1].removeprefix("torch."), line.partition(" is missing")[2]) for line in lines]

    *stopping, own, conditional = found = findings()
    names = ["in_a_base", "in_a_lazy_part", "in_an_annotation", "in_the_fallback", "wrongly_guarded"]
    assert sorted(stopping) == [(name, ", which stops the import at job.py:3") for name in names]
    assert (own, conditional) == (("own", ""), ("on_a_condition", ", which may stop the import at job.py:3"))
    others = {name for name, _ in findings("--all")[len(found) :]}
    assert others == {"in_a_function", "tested", "for_a_gpu", "guarded", "in_an_optional_part"}


def test_notebooks(checked):
    cells = [("code", "!pip list\nimport torch"), ("markdown", "torch.no"), ("code", "%time\ntorch.nothing")]
    notebook = {"cells": [{"cell_type": kind, "source": text.splitlines(True)} for kind, text in cells]}
    assert checked({"n.ipynb": json.dumps(notebook)}) == (
        1,
        ["n.ipynb:cell 3:2: torch.nothing is missing"],
        "",
    )


@pytest.mark.parametrize(("name", "text"), [("a.py", "def ("), ("a.py", "\0"), ("a.ipynb", "[]")])
def test_a_file_that_cannot_be_read_is_no_pass(checked, name, text):
    status, found, errors = checked({name: text, "good.py": "import torch"})
    assert (status, found) == (2, []) and f"cannot read {name}" in errors


def test_nothing_to_check_is_bad_usage(tmp_path):
    for path in (tmp_path, tmp_path / "absent.py"):
        with pytest.raises(UsageError):
            check.main([str(path)])


def test_a_notebook_may_ask_for_help(checked):
    cell = {
        "cell_type": "code",
        "source": "import torch\ntorch.nn?\n??torch.add\ntorch.*conv*? \ntorch.nothing",
    }
    found = checked({"n.ipynb": json.dumps({"cells": [cell]})})
    assert found == (1, ["n.ipynb:cell 1:5: torch.nothing is missing"], "")
