"""Layers match PyTorch's in repr, seeded weights and output, and whole pickles pass both ways."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("name", ["layers.pt", "layers.pickle"])
@pytest.mark.parametrize("direction", [1, -1], ids=["from-pytorch", "to-pytorch"])
def test_layers_pass_between_the_libraries(peer, tmp_path, direction, name):
    pythons = [[peer], [sys.executable, "-m", "penlight", "run"]][::direction]
    for python, verb in zip(pythons, ["write", "read"]):
        command = [*python, Path(__file__).with_name("layers.py"), verb, tmp_path / name]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
