"""Sparse tensors beside PyTorch's: values, gradients, training, printing and checkpoints."""

import subprocess
from pathlib import Path

import pytest

import penlight
from tests.sparse import programs

WRITE = """
import sys, torch
sys.path.insert(0, sys.argv[1])
import programs

def tried(function, *args):
    try:
        return function(torch, *args)
    except (RuntimeError, NotImplementedError):
        return None

given = programs.operands(torch)[0]
given["parameter"] = torch.nn.Parameter(given["u"])
for name, tensor in torch.load("ours.pt").items():
    assert repr(tensor) == repr(given[name])
torch.save(given, "theirs.pt")
torch.save(given, "theirs-legacy.pt", _use_new_zipfile_serialization=False)
found = {case: (tried(programs.value, case), tried(programs.gradients, case)) for case in programs.CASES}
found["trained"] = [programs.trained(torch, *each) for each in programs.TRAININGS]
torch.save({**found, "texts": programs.texts(torch)}, "results.pt")
"""
OTHER_GRADIENTS = ("c * u",)  # docs/sparse.md says how


def operands():
    given = programs.operands(penlight)[0]
    return {**given, "parameter": penlight.nn.Parameter(given["u"])}


@pytest.fixture(scope="module")
def folder(peer, tmp_path_factory):
    path = tmp_path_factory.mktemp("sparse")
    penlight.save(operands(), path / "ours.pt")
    subprocess.run([peer, "-W", "ignore", "-c", WRITE, Path(programs.__file__).parent], cwd=path, check=True)
    return path


@pytest.fixture(scope="module")
def results(folder):
    return penlight.load(folder / "results.pt")


def assert_close(got, wanted):
    penlight.testing.assert_close(penlight.tensor(got), penlight.tensor(wanted), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("case", programs.CASES)
def test_values_and_gradients(results, case):
    (wanted, gradients), got = results[case], programs.value(penlight, case)
    assert (got["shape"], got["value"][:2]) == (wanted["shape"], wanted["value"][:2])
    assert_close(got["value"][2], wanted["value"][2])
    if gradients is not None and case not in OTHER_GRADIENTS:
        ours = programs.gradients(penlight, case)
        assert ours.keys() == gradients.keys()
        for name, (layout, _, numbers) in gradients.items():
            assert_close(ours[name][2], numbers)
            assert ours[name][0] == layout or "sparse" not in case


def test_training(results):
    assert_close([programs.trained(penlight, *each) for each in programs.TRAININGS], results["trained"])


def test_printing(results):
    assert programs.texts(penlight) == results["texts"]


@pytest.mark.parametrize("name", ["theirs.pt", "theirs-legacy.pt"])
def test_checkpoints_of_pytorch(folder, name):
    assert repr(penlight.load(folder / name)) == repr(operands())
