"""Peak memory of the training workloads beside PyTorch's, and how time and memory grow with the work.

python memory.py --peer PYTHON_WITH_TORCH
"""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

PENLIGHT = [sys.executable, "-m", "penlight", "run"]
TRAINING = (
    "mlp-train", "cnn-train", "resnet20-train", "conv-double-backward", "lstm-train", "gru-train",
    "gpt-train",
)  # fmt: skip
GROWING = ("cnn batch", "resnet batch", "lstm length", "gpt batch", "gpt length")


def growing(name: str, scale: int) -> Callable[[], Any]:
    import models
    from steps import floats, integers, training
    from torch import nn

    def images(model: nn.Module, *shape: int) -> Callable[[], Any]:
        return training(model, floats(*shape), integers(10, shape[0]), "SGD")

    def tokens(model: nn.Module, *shape: int) -> Callable[[], Any]:
        return training(model, integers(65, *shape), integers(65, *shape), "SGD")

    return {
        "cnn batch": lambda: images(models.digit_cnn(32, 28), 64 * scale, 1, 28, 28),
        "resnet batch": lambda: images(models.resnet((16, 32, 64), 3, 10, False), 32 * scale, 3, 32, 32),
        "lstm length": lambda: tokens(models.Tagger(nn.LSTM(200, 200, 2), 65), 35 * scale, 20),
        "gpt batch": lambda: tokens(models.Transformer(65, 128, 4, 4, True), 12 * scale, 64),
        "gpt length": lambda: tokens(models.Transformer(65, 128, 4, 4, True), 2, 256 * scale),
    }[name]()


def megabytes(field: str) -> float:
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(field)) * 1024 / 1e6


def run_steps(name: str, scale: int) -> dict[str, float]:
    import workloads

    step = growing(name, scale) if name in GROWING else workloads.WORKLOADS[name]()
    before, times = megabytes("VmRSS"), []
    for _ in range(8):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return {"peak": megabytes("VmHWM"), "added": megabytes("VmHWM") - before, "seconds": min(times)}


def in_fresh_process(python: list[str], name: str, scale: int = 1) -> dict[str, float]:
    return json.loads(subprocess.check_output([*python, __file__, "--run", name, "--scale", str(scale)]))


def peaks(peer: str) -> list[list[str]]:
    rows = [["Workload", "penlight peak MB", "PyTorch peak MB", "penlight added MB", "PyTorch added MB"]]
    for name in TRAINING:
        both = in_fresh_process(PENLIGHT, name), in_fresh_process([peer], name)
        rows.append([f"`{name}`", *(f"{side[key]:.0f}" for key in ("peak", "added") for side in both)])
    return rows


def growth() -> list[list[str]]:
    rows = [["Ten times the", "Time", "Added memory"]]
    for name in GROWING:
        small, large = (in_fresh_process(PENLIGHT, name, scale) for scale in (1, 10))
        rows.append([name, *(f"{large[key] / small[key]:.1f}x" for key in ("seconds", "added"))])
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has PyTorch")
    parser.add_argument("--run", help="run one workload in this process")
    parser.add_argument("--scale", type=int, default=1)
    args = parser.parse_args()
    if args.run:
        print(json.dumps(run_steps(args.run, args.scale)))
    elif args.peer:
        for row in peaks(args.peer) + growth():
            print(*(f"{cell:>24}" for cell in row))
    else:
        parser.error("--peer is needed")
