"""Optimizers, schedulers, layers and distributions give PyTorch's numbers, and keep its state."""

import json
import subprocess
from pathlib import Path

import pytest

import penlight
from tests.parity.runs import RUNS
from tests.parity.trajectories import (
    AFTER_CHECKPOINT,
    BEFORE_CHECKPOINT,
    build_optimizer,
    descend,
    plain,
)


@pytest.fixture(scope="module")
def recorded(peer):
    command = [peer, "-W", "ignore", "-m", "tests.parity.runs"]
    root = Path(__file__).parents[2]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, cwd=root).stdout)


def assert_matches(ours, theirs, tolerance=1e-9, path=""):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys(), path
        if theirs.get("dtype") in ("float32", "complex64"):
            tolerance = 2e-5
        for key in theirs:
            assert_matches(ours[key], theirs[key], tolerance, f"{path}/{key}")
    elif isinstance(theirs, list):
        assert len(ours) == len(theirs), path
        for at, pair in enumerate(zip(ours, theirs)):
            assert_matches(*pair, tolerance, f"{path}/{at}")
    elif isinstance(theirs, float):
        assert ours == pytest.approx(theirs, rel=tolerance, abs=tolerance, nan_ok=True), path
    else:
        assert ours == theirs, path


def revived(value):
    """Undoes `plain`."""
    if isinstance(value, list):
        return [revived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if "dtype" not in value:
        return {int(key) if key.isdigit() else key: revived(item) for key, item in value.items()}
    if value["dtype"] == "complex64":
        return penlight.view_as_complex(penlight.tensor(value["values"])).clone()
    return penlight.tensor(value["values"], dtype=getattr(penlight, value["dtype"]))


@pytest.mark.parametrize("key", RUNS)
def test_run_matches(recorded, key):
    run, *args = RUNS[key]
    assert_matches(run(penlight, *args), recorded[key])


@pytest.mark.parametrize("key", [key for key in RUNS if key.startswith("optimizer")])
def test_training_resumes_from_pytorchs_state(recorded, key):
    _, name, _, _ = RUNS[key]
    checkpoint = revived(recorded[key]["middle"])
    params = [param.requires_grad_() for param in checkpoint["params"]]
    optimizer = build_optimizer(penlight, name, {}, params)
    optimizer.load_state_dict(checkpoint["optimizer"])
    descend(penlight, optimizer, range(BEFORE_CHECKPOINT, BEFORE_CHECKPOINT + AFTER_CHECKPOINT))
    # PyTorch itself resumes NAdam and ASGD with their float32 scalars widened, so they differ in late digits.
    assert_matches(plain(penlight, params), recorded[key]["end"], 1e-6 if name in ("NAdam", "ASGD") else 1e-9)
