"""With the same seed, shuffles, splits and the workers' random numbers are PyTorch's."""

import subprocess
import sys
from pathlib import Path


def test_seeded_loaders_yield_the_same_batches(peer):
    outputs = []
    for python in ([peer], [sys.executable, "-m", "penlight", "run"]):
        result = subprocess.run(
            [*python, Path(__file__).with_name("loaders.py")], capture_output=True, text=True
        )
        assert result.returncode == 0, result.stderr
        outputs.append(result.stdout.splitlines())
    assert len(outputs[0]) == 44
    assert outputs[1] == outputs[0]
