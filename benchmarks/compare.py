"""Times penlight beside PyTorch, in alternation, on the same programs, and checks that the results agree.

    python benchmarks/compare.py --peer PYTHON_WITH_TORCH [--suite FILE] [--only GLOB ...] [--threads N]

Run it with the Python that has penlight. A speed-up above 1 means that penlight is faster.
"""

import argparse
import fnmatch
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
TOLERANCE = 2e-3  # of the largest value; integers must be equal
SETTLE_SECONDS = 0.03  # lets the other side's spinning threads go to sleep


class WorkloadFailed(Exception):
    pass


class Worker:
    def __init__(self, python: list[str], suite: Path, threads: int | None) -> None:
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
        if threads:
            env["OMP_NUM_THREADS"] = str(threads)
        command = [*python, str(HERE / "worker.py"), str(suite)]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        )
        self.names: list[str] = self._reply()

    def ask(self, verb: str, name: str) -> Any:
        time.sleep(SETTLE_SECONDS)
        print(verb, name, file=self.process.stdin, flush=True)
        return self._reply()

    def _reply(self) -> Any:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"the worker died with status {self.process.wait()}")
        reply = json.loads(line)
        if isinstance(reply, str):
            raise WorkloadFailed(reply)
        return reply


def measure(ours: Worker, peer: Worker, name: str, rounds: int) -> tuple[float, float, float]:
    """Our seconds, the peer's seconds and the speed-up: each a median over the rounds."""
    got, expected = np.array(ours.ask("build", name)), np.array(peer.ask("build", name))
    limit = TOLERANCE * np.abs(expected).max() if expected.dtype.kind == "f" else 0
    if got.shape != expected.shape or not np.abs(got - expected).max() <= limit:
        raise WorkloadFailed("the result differs from PyTorch's")
    pairs = [(ours.ask("time", name), peer.ask("time", name)) for _ in range(rounds)]
    our_times, peer_times = zip(*pairs)
    speedup = statistics.median(theirs / mine for mine, theirs in pairs)
    return statistics.median(our_times), statistics.median(peer_times), speedup


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has PyTorch")
    parser.add_argument("--suite", type=Path, default=HERE / "workloads.py")
    parser.add_argument("--only", nargs="+", default=["*"], help="globs of workload names")
    parser.add_argument("--threads", type=int, help="default: each library's own")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--min-mean", type=float, default=0, help="fail below this geometric mean")
    parser.add_argument("--min-each", type=float, default=0, help="fail if a workload is below it")
    parser.add_argument("--noise", action="store_true", help="time PyTorch against itself")
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    launcher = [args.peer] if args.noise else [sys.executable, "-m", "penlight", "run"]
    ours = Worker(launcher, args.suite, args.threads)
    peer = Worker([args.peer], args.suite, args.threads)
    names = [name for name in peer.names if any(fnmatch.fnmatch(name, glob) for glob in args.only)]
    speedups = {}
    print(f"{'workload':24}{'penlight ms':>12}{'PyTorch ms':>12}{'speed-up':>10}")
    for name in names:
        try:
            mine, theirs, speedups[name] = measure(ours, peer, name, args.rounds)
        except WorkloadFailed as failure:
            print(f"{name:24}failed: {failure}", flush=True)
        else:
            print(f"{name:24}{mine * 1e3:12.3f}{theirs * 1e3:12.3f}{speedups[name]:10.2f}", flush=True)
    if not speedups:
        sys.exit("no workload ran")
    mean, worst = statistics.geometric_mean(speedups.values()), min(speedups, key=speedups.__getitem__)
    print(f"{len(speedups)}/{len(names)} right, mean {mean:.2f}x, worst {speedups[worst]:.2f}x ({worst})")
    return int(len(speedups) < len(names) or mean < args.min_mean or speedups[worst] < args.min_each)


if __name__ == "__main__":
    sys.exit(main())
