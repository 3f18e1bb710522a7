"""Under the alias, `torch` is penlight however it is reached; without it, `torch` is left alone."""

import os

import pytest

INSTALL = "import penlight; penlight.install_as_torch()\n"

IDENTITY = """
import importlib.metadata, importlib.util, pickle, sys
assert importlib.util.find_spec("torch.nn.functional").origin.endswith(".py")
import torch.nn.functional as F
from torch.nn.modules.linear import Linear
from torch.optim import Adam
import torch, penlight.nn.functional, penlight.optim

assert torch is penlight and F is penlight.nn.functional
assert Linear is penlight.nn.Linear and Adam is penlight.optim.Adam
assert pickle.loads(b"ctorch.nn.modules.linear\\nLinear\\n.") is Linear
assert importlib.util.find_spec("torch") is not None
assert importlib.metadata.version("torch") == "2.13.0+penlight"
for name, module in list(sys.modules.items()):
    if name.split(".")[0] == "torch":
        assert module is sys.modules["penlight" + name[5:]], name
        assert module.__spec__ is None or module.__spec__.name.startswith("penlight"), name
assert F.__name__ == F.__spec__.name == "penlight.nn.functional"
print("same")
"""

CHILDREN = """
import multiprocessing, subprocess, sys

def library():
    import torch.nn
    return torch.nn.__name__

if __name__ == "__main__":
    {setup}
    for method in multiprocessing.get_all_start_methods():
        with multiprocessing.get_context(method).Pool(1) as pool:
            assert pool.apply(library) == "penlight.nn", method
    subprocess.run([sys.executable, "-c", "import torch; print(torch.__spec__.name)"], check=True)
"""


@pytest.fixture(autouse=True)
def rival(tmp_path, monkeypatch):
    """Puts a stand-in for an installed PyTorch on the path."""
    site = tmp_path / "site"
    for name, text in {
        "torch/__init__.py": "",
        "torch/only_in_pytorch.py": "",
        "torch-1.0.dist-info/METADATA": "Name: torch\nVersion: 1.0\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)


@pytest.fixture(params=["run", "install_as_torch"])
def aliased(request, python, penlight_command):
    """Runs code under each of the two ways to the alias, and returns what it prints."""

    def run(code):
        result = (
            penlight_command("run", "-c", code) if request.param == "run" else python("-c", INSTALL + code)
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture
def extension(tmp_path):
    """Code that adds the package `penlight.extra`, whose function `tool` shares its module's name."""
    package = tmp_path / "additions/extra"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("print('package')\nfrom .tool import tool")
    (package / "tool.py").write_text("print('module')\ndef tool(): return 'function'")
    return f"import torch; torch.__path__.append({str(package.parent)!r})\n"


def test_both_names_are_one_module(aliased):
    assert aliased(IDENTITY) == "same\n"


@pytest.mark.parametrize(
    "first", ["import torch.extra.tool", "import penlight.extra", "from torch import extra"]
)
def test_module_runs_once_and_does_not_replace_its_function(aliased, extension, first):
    code = f"{extension}{first}\nfrom torch.extra.tool import tool\nimport penlight.extra.tool\n"
    assert aliased(code + "print(torch.extra.tool())").split() == ["package", "module", "function"]


def test_looking_for_a_module_does_not_run_it(aliased, extension):
    code = "import importlib.util; print(importlib.util.find_spec('torch.extra').name)"
    assert aliased(extension + code) == "torch.extra\n"


def test_missing_submodule(aliased):
    code = """
import importlib.util
assert importlib.util.find_spec("torch.only_in_pytorch") is None
try:
    import torch.only_in_pytorch.deeper
except ModuleNotFoundError as error:
    print(error.name, error, sep="\\n")
"""
    name, message = aliased(code).splitlines()
    assert name == "torch.only_in_pytorch"
    assert message.startswith("No module named 'torch.only_in_pytorch': `torch` is penlight here")


def test_a_failed_import_says_that_this_is_penlight(aliased):
    code = """
import torch
assert torch.__name__ == "torch" and __import__("torch.nn", fromlist=["absent"]) is torch.nn
for module in ("torch", "torch._C", "torch.nn", "torch.nn.functional", "torch.utils.checkpoint"):
    for statement in (f"from {module} import absent", f"import {module}.absent"):
        try:
            exec(statement)
        except ImportError as error:
            print(type(error).__name__, error.name == module, "`penlight check" in str(error))
"""
    assert aliased(code).splitlines() == ["ImportError True True", "ModuleNotFoundError False True"] * 5


def test_module_runs_as_a_program_under_its_torch_name(penlight_command):
    result = penlight_command("run", "-m", "torch", "info")
    assert result.stdout.startswith("version: "), result.stderr


@pytest.mark.parametrize(("launcher", "setup"), [(["-m", "penlight", "run"], "pass"), ([], INSTALL)])
def test_children_of_every_start_method(python, tmp_path, launcher, setup):
    (tmp_path / "program.py").write_text(CHILDREN.format(setup=setup))
    result = python(*launcher, "program.py")
    assert (result.returncode, result.stdout) == (0, "penlight\n"), result.stderr


def test_installing_again_changes_nothing(aliased):
    state = "(list(sys.path), list(sys.meta_path), dict(os.environ))"
    code = f"import os, sys, torch\nbefore = {state}\n{INSTALL}print({state} == before, repr(sys.path[0]))"
    assert aliased(code) == "True ''\n"


def test_plain_import_does_not_shadow_pytorch(python):
    code = (
        "import penlight.nn, torch, importlib.metadata as m; print(torch.__spec__.name, m.version('torch'))"
    )
    assert python("-c", code).stdout == "torch 1.0\n"


def test_install_refuses_once_pytorch_is_imported(python):
    code = """
import os, sys, torch, penlight
before = list(sys.path), dict(os.environ)
try:
    penlight.install_as_torch()
except RuntimeError as error:
    assert sys.modules["torch"] is torch and before == (sys.path, dict(os.environ))
    print(error)
"""
    assert "PyTorch is already imported" in python("-c", code).stdout


def test_kernels_for_libtorch_are_not_fetched(aliased, monkeypatch):
    code = "import os, torch; print(os.environ['USE_HUB_KERNELS'])"
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert aliased(code) == "NO\n"
