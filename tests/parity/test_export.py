"""`.pt2` files pass to and from PyTorch, and run there at other sizes than the example's."""

import subprocess
import sys
from pathlib import Path

import pytest

import penlight
from tests.graphs.samples import as_model, usable
from tests.ops.harness import tensors
from tests.ops.test_ops import ENTRIES

SCRIPT = str(Path(__file__).with_name("exported_programs.py"))
OURS = [sys.executable, "-m", "penlight", "run"]


def run(python, action, folder):
    finished = subprocess.run([*python, SCRIPT, action, folder], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout.splitlines()


def test_programs_from_pytorch(peer, tmp_path):
    run([peer], "write", tmp_path)
    assert len(list(tmp_path.glob("*.pt2"))) == 22
    assert run(OURS, "read", tmp_path) == []
    for path in tmp_path.glob("*.pt2"):
        penlight.export.save(penlight.export.load(path), path, extra_files={"name": path.stem})
    assert run([peer], "read", tmp_path) == []


def test_programs_to_pytorch(peer, tmp_path):
    run(OURS, "write", tmp_path)
    assert len(list(tmp_path.glob("*.pt2"))) == 22
    assert run([peer], "read", tmp_path) == []


class Sample(penlight.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return tensors(self.function(*inputs))


@pytest.mark.filterwarnings("ignore")
def test_each_op_is_written_as_pytorch_reads_it(peer, tmp_path):
    unwritten = set()
    for name, entry in ENTRIES.items():
        for at, (sample, inputs, results) in enumerate(usable(entry, 3)):
            stem = f"{name.replace('.', '-')}-{at}"
            try:
                program = penlight.export.export(Sample(as_model(entry, sample)), (inputs,))
                penlight.export.save(program, tmp_path / f"{stem}.pt2", extra_files={"name": stem})
            except RuntimeError:
                unwritten.add(name)
            else:
                penlight.save([((inputs,), {}, results)], tmp_path / f"{stem}.cases")
    assert unwritten == {"Tensor.set_", "as_strided_", "histogramdd"}
    # These ops differ from PyTorch's whether they are exported or not: in spare results, and in a check.
    assert {line.partition("-")[0] for line in run([peer], "read", tmp_path)} <= {"embedding_bag", "ormqr"}
