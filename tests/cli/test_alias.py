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


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Writes an installed package `wary`, in a Python that has no `torch`."""
    site = tmp_path / "libraries"
    (site / "wary-1.dist-info").mkdir(parents=True)
    (site / "wary-1.dist-info/METADATA").write_text("Name: wary\nVersion: 1\n")
    (site / "wary-1.dist-info/top_level.txt").write_text("wary\n")
    monkeypatch.setenv("PYTHONPATH", str(site))
    opening = "import functools, importlib.util\nlook = lambda: bool(importlib.util.find_spec('torch'))\n"
    return lambda source: (site / "wary.py").write_text(opening + source)


@pytest.mark.parametrize(
    "source",
    [
        "TORCH_AVAILABLE = look()",
        "_has_torch = look()",
        "is_torch_available = functools.cache(look); is_torch_available()",
    ],
)
def test_install_refuses_once_a_library_has_found_no_torch(python, library, source):
    library(source)
    code = """
import os, sys, wary, penlight
before = list(sys.path), list(sys.meta_path), dict(os.environ)
try:
    penlight.install_as_torch()
except RuntimeError as error:
    assert "torch" not in sys.modules and before == (sys.path, sys.meta_path, dict(os.environ))
    print(error)
"""
    assert "wary found no `torch`" in python("-c", code).stdout


@pytest.mark.parametrize(
    "source",
    [
        "is_torch_available = functools.cache(look); has_torch_xla = False",
        f"if not (HAS_TORCH := look()): {INSTALL}",
    ],
)
def test_install_follows_a_library_that_has_not_given_up(python, library, tmp_path, source):
    library(source)
    (tmp_path / "settings.py").write_text("has_torch = False")
    result = python("-c", f"import wary, settings\n{INSTALL}import torch; print(torch is penlight)")
    assert result.stdout == "True\n", result.stderr


def test_info_names_the_installed_torch(penlight_command, tmp_path, monkeypatch):
    said = penlight_command("run", "-m", "penlight", "info").stdout
    assert f"\ntorch: PyTorch 1.0 in {tmp_path / 'site'}; " in said
    monkeypatch.delenv("PYTHONPATH")
    assert "\ntorch: none; " in penlight_command("info").stdout


def test_kernels_for_libtorch_are_not_fetched(aliased, monkeypatch):
    code = "import os, torch; print(os.environ['USE_HUB_KERNELS'])"
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    assert aliased(code) == "NO\n"
