"""Scripted and traced files pass both ways, with their results, gradients and state."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import penlight as torch
from tests.jit.archives import as_from_cpp

ROOT = Path(__file__).parents[2]
TRACED = r"^(?!Transformer\(|CTCLoss).*\(|Functional|hooked|Pack"


def outcomes(python, *arguments):
    command = [python, "-m", "tests.jit.exchange", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1])


@pytest.mark.parametrize("route", ["script", "trace"])
@pytest.mark.parametrize("writer", ["PyTorch", "penlight"])
def test_a_file_does_the_same_in_both(peer, tmp_path, route, writer):
    (folder := tmp_path / route).mkdir()
    first, second = (peer, sys.executable) if writer == "PyTorch" else (sys.executable, peer)
    pattern = TRACED if route == "trace" else r"^(?!.*\(None)" if writer == "PyTorch" else "^(?!hooked)"
    for found in (outcomes(first, route, folder, pattern), outcomes(second, "read", folder, pattern)):
        assert len(found) > 90 and not {name: problem for name, problem in found.items() if problem}


AGAIN = """
import sys, torch
assert torch.jit.load("cpp.pt").state_dict()["0.weight"].tolist() == [1, 2]
def halved(x, by: int = 2):
    return x / by
model = torch.nn.Sequential(torch.nn.Conv1d(2, 2, 1), torch.nn.BatchNorm1d(2), torch.nn.Dropout()).eval()
x, mine, other = torch.randn(2, 2, 3), *sys.argv[1:]
if other != "none":
    given, extra = torch.load(f"{other}.io"), {"é": ""}
    frozen = torch.jit.load(f"{other}.frozen", _extra_files=extra)
    assert extra == {"é": b"text"} and not frozen.state_dict()
    torch.testing.assert_close(frozen.train()(given[0]), given[1])
    assert torch.jit.load(f"{other}.function")(torch.ones(1), 2).item() == 0.5
    model = torch.nn.Sequential(frozen, model)
torch.jit.freeze(torch.jit.script(model.eval())).save(f"{mine}.frozen", _extra_files={"é": "text"})
torch.jit.script(halved).save(f"{mine}.function")
torch.save((x, model(x)), f"{mine}.io")
"""


def test_frozen_modules_and_functions_go_back_and_forth_inside_new_ones(peer, tmp_path):
    (tmp_path / "again.py").write_text(AGAIN)
    (tmp_path / "cpp.pt").write_bytes(as_from_cpp().getvalue())
    theirs, ours = [peer, "-W", "ignore"], [sys.executable, "-m", "penlight", "run"]
    for python, *names in ((theirs, "a", "none"), (ours, "b", "a"), (theirs, "c", "b")):
        subprocess.run([*python, "again.py", *names], cwd=tmp_path, check=True)


def updating(x):
    at, y, items = [2, 1, 0], x.clone(), [x.clone()]
    y[:, 1] **= 2
    y[at.pop()] |= 8
    y[y.sum(1).argmax()] ^= 127
    y[y > 5] &= 14
    items[0] &= 1
    at[-1] ^= 4
    return y, items[0], torch.tensor(at)


def test_pytorch_stores_what_an_operator_does_to_an_item(peer, tmp_path):
    x = torch.arange(6).view(3, 2)
    torch.jit.script(updating).save(tmp_path / "updating.pt")
    expected = [each.tolist() for each in updating(x)]
    assert [each.tolist() for each in torch.jit.load(tmp_path / "updating.pt")(x)] == expected
    program = "import torch; x = torch.arange(6).view(3, 2); "
    program += "print([y.tolist() for y in torch.jit.load('updating.pt')(x)])"
    assert json.loads(subprocess.check_output([peer, "-c", program], cwd=tmp_path)) == expected
