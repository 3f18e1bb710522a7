"""The distribution in alias/ makes `torch` mean penlight in a plain Python, with no launcher."""

import importlib.metadata
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import penlight
from tests.cli.test_alias import IDENTITY

ALIAS = Path(__file__).parents[2] / "alias"

THREADS = """
import sys, threading, time
from importlib.machinery import SourceFileLoader

def late():
    from torch import ones
    found.append(ones)

def deep():
    from torch.nn import functional
    found.append(functional)

# Both threads arrive when `torch` is in sys.modules, and its file has not yet run.
def get_code(loader, name, get_code=SourceFileLoader.get_code):
    if name == "torch":
        for thread in threads:
            thread.start()
        time.sleep(0.2)
    return get_code(loader, name)

found, threads = [], [threading.Thread(target=late), threading.Thread(target=deep)]
SourceFileLoader.get_code = get_code
import torch, penlight
for thread in threads:
    thread.join()
assert set(found) == {penlight.ones, penlight.nn.functional} and sys.modules["torch.nn"] is penlight.nn
"""


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """A folder with the wheel unpacked in it, as `pip install --target` leaves one."""
    folder = tmp_path_factory.mktemp("alias")
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}"]
    subprocess.run(build, cwd=ALIAS, check=True)
    with zipfile.ZipFile(folder / "torch-2.13.0+penlight-py3-none-any.whl") as wheel:
        wheel.extractall(folder / "target")
    return folder / "target"


@pytest.fixture
def isolated(target, tmp_path):
    """Runs `python -I` in an environment that has the alias, and the packages of this one."""
    venv.create(tmp_path, symlinks=os.name != "nt")
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    ours = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (packages / "paths.pth").write_text(f"{target}\n{ours}\n")

    def run(*arguments):
        command = [
            Path(sysconfig.get_path("scripts", "venv", {"base": tmp_path}), "python"),
            "-I",
            *arguments,
        ]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_metadata(target):
    (torch,) = importlib.metadata.distributions(path=[str(target)])
    assert (torch.name, torch.version) == ("torch", str(penlight.__version__))
    assert f"\ntorch=={torch.version}\n" in (ALIAS / "constraints.txt").read_text()
    assert torch.entry_points["torchrun"].value == "penlight.distributed.run:main"
    required = {Requirement(line).name for line in torch.requires}
    assert "jinja2" in required and "penlight" not in required  # which an installer would look up in an index


def test_both_names_are_one_module(isolated):
    assert isolated("-c", IDENTITY) == "same\n"


def test_threads_that_import_it_together_all_get_penlight(isolated):
    assert isolated("-c", THREADS + "print('done')") == "done\n"


def test_info_names_the_alias(isolated, target):
    assert f"torch: penlight, by the alias 2.13.0+penlight in {target}\n" in isolated(
        "-m", "penlight", "info"
    )


def test_alias_without_penlight_says_so(target, python):
    result = python("-S", "-c", f"import sys; sys.path.append({str(target)!r}); import torch")
    assert "ModuleNotFoundError: this `torch` is only another name for penlight" in result.stderr
