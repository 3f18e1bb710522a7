"""Every run that is written for either library. As a program it prints PyTorch's results as JSON."""

import json
import sys

from tests.parity import distributions, techniques, trajectories

RUNS = trajectories.RUNS | distributions.RUNS | techniques.RUNS

if __name__ == "__main__":
    import torch

    json.dump({key: run(torch, *args) for key, (run, *args) in RUNS.items()}, sys.stdout)
