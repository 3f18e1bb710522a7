"""Saves and loads a 400 MB state under either library, and prints the seconds and the memory as JSON.

python checkpoints.py [FOLDER]
"""

import json
import os
import statistics
import sys
import tempfile
import time

import torch
from memory import megabytes

ROUNDS = 3


def main(folder: str) -> None:
    path = os.path.join(folder, "state.pt")
    state = {f"layer{at}": torch.rand(1000, 1000) for at in range(100)}
    flush, flushing = os.fsync, [0.0]

    def timed_flush(descriptor: int) -> None:
        start = time.perf_counter()
        flush(descriptor)
        flushing[0] += time.perf_counter() - start

    os.fsync = timed_flush  # PyTorch does not flush, so penlight's flush is stated apart
    times: dict[str, list[float]] = {"save": [], "flush": [], "load": []}
    before = megabytes("VmRSS")
    for _ in range(ROUNDS):
        if os.path.exists(path):
            os.remove(path)
        flushing[0], start = 0.0, time.perf_counter()
        torch.save(state, path)
        times["save"].append(time.perf_counter() - start - flushing[0])
        times["flush"].append(flushing[0])
    memory = {"save MB": megabytes("VmHWM") - before}
    os.sync()
    kept = []  # so that each load is into fresh memory, as a program's first is
    for _ in range(ROUNDS):
        start = time.perf_counter()
        kept.append(torch.load(path))
        times["load"].append(time.perf_counter() - start)
        memory.setdefault("load MB", megabytes("VmHWM") - before)
    print(json.dumps({name: statistics.median(values) for name, values in times.items()} | memory))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[1] if sys.argv[1:] else None) as scratch:
        main(scratch)
