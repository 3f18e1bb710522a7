"""The names that libraries and training scripts use exist, and gaps are plain."""

import importlib
import operator
import pickle
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

import penlight as torch
from penlight._compat.coverage import Gap, find_gap, recorded_names
from penlight._names import import_only_table as table

ROOT = Path(__file__).parents[2]
# For names that only an instance has.
INSTANCES = {
    "torch.finfo": torch.finfo,
    "torch.nn.Module": lambda: torch.nn.Module(),
    "torch.optim.Adam": lambda: torch.optim.Adam([torch.zeros(1)]),
    "torch.optim.AdamW": lambda: torch.optim.AdamW([torch.zeros(1)]),
    "torch.utils.data.DataLoader": lambda: torch.utils.data.DataLoader([0]),
}


def used_names():
    """What transformers, timm, torchvision, safetensors and the usual training scripts touch."""
    for entry in re.split(r"\n(?=\S)", Path(__file__).with_name("used_names.txt").read_text()):
        owner, *names = entry.split()
        yield owner.rstrip(":"), names


def entries(names_by_module):
    return [(module, name) for module, names in names_by_module.items() for name in names.split()]


def imported(module, name):
    return getattr(importlib.import_module(f"penlight.{module}".rstrip(".")), name)


@pytest.mark.parametrize(("owner", "names"), list(used_names()), ids=[owner for owner, _ in used_names()])
def test_used_names_exist(owner, names):
    found = INSTANCES[owner]() if owner in INSTANCES else eval(owner)
    assert [name for name in names if not hasattr(found, name)] == []


def test_refused_names_raise_when_used():
    for module, name in entries(table.REFUSED):
        with pytest.raises(NotImplementedError, match=f"does not provide torch.*{name};"):
            imported(module, name)(1, key=2)
        assert find_gap(f"torch.{module}.{name}".replace("..", "."))[1] is Gap.IMPORT_ONLY


def test_import_only_classes_serve_as_types():
    from penlight.distributed.tensor import DTensor

    class Mine(DTensor):
        pass

    assert not isinstance(torch.ones(1), DTensor | torch.fx.Proxy)
    with pytest.raises(NotImplementedError, match="DTensor"):
        Mine()


def test_marks_leave_a_function_as_it_is():
    marks = [imported(module, name) for module, name in entries(table.DECORATORS)]
    marks += [torch.compile, torch.compiler.disable, torch.jit.ignore]
    assert all(mark(len) is len and mark()(len) is len for mark in marks)
    layer = torch.nn.ReLU()
    assert torch.jit.script(len) is len and torch.compile(layer, disable=True) is layer
    assert not (torch.jit.is_scripting() or torch.jit.is_tracing() or torch.compiler.is_compiling())
    with pytest.raises(NotImplementedError, match="backend"):
        torch.compile(layer, backend=print)


@pytest.mark.parametrize("path", ["torch", "torch.nn", "torch.utils", "torch.fx", "torch.jit", "torch.cuda"])
def test_a_missing_name_says_so(path):
    for _ in range(2):
        with pytest.raises(AttributeError, match="penlight does not provide it"):
            eval(f"{path}.no_such_name")
    with pytest.raises(ImportError, match="penlight"):
        exec(f"from {path.replace('torch', 'penlight')} import no_such_name")


def test_a_missing_method_of_tensors_says_so():
    missing = [name for name in recorded_names()["torch.Tensor"] if not hasattr(torch.Tensor, name)]
    assert "to_sparse_bsr" in missing
    for name in missing:
        with pytest.raises(AttributeError, match=f"Tensor.{name}, but penlight does not provide it"):
            getattr(torch.ones(1), name)


def test_no_tensor_has_a_dtype_or_layout_that_exists_only_by_name():
    assert (torch.finfo(torch.float8_e4m3fn).max, torch.float8_e5m2.itemsize) == (448, 1)
    with pytest.raises(TypeError, match=r"takes no .*float4"):
        torch.ones(2).to(torch.float4_e2m1fn_x2)
    with pytest.raises(NotImplementedError, match="strided"):
        torch.ones(2, layout=torch.sparse_coo)


def test_the_version_is_pytorchs_and_compares_as_one():
    version = torch.__version__
    assert version == "2.13.0+penlight" and isinstance(version, str)
    assert version > "2.9" and version >= (2, 13) and version > "2.13.0rc1" and version < "2.13.1.dev3"
    assert version != "2.13.0" and version != "nightly" and "2.4.0" < version < (10,)
    assert pickle.loads(pickle.dumps(version)) in {"2.13.0+penlight"}


def test_penlights_own_version():
    assert (
        torch.version.penlight == tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    )


def test_the_coverage_page_is_current():
    command = [sys.executable, ROOT / "tools/write_coverage.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    "path", ["nn.functional.grouped_mm", "func.no_such_name", "serialization.no_such_name"]
)
def test_a_plain_module_explains_a_gap(path):
    with pytest.raises(AttributeError, match="penlight does not provide"):
        operator.attrgetter(path)(torch)
