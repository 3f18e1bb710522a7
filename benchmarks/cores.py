"""Simulates the speed-up on many cores.

    python -m penlight run benchmarks/cores.py [--cores 16] [--only GLOB ...]

Each workload runs on one thread, and then cut up as for `--cores`. There every chunk is timed alone, and the
times are dealt to ideal cores as the pool deals chunks, with a microsecond for each hand-off. Python's own
time, uneven chunks and repeated work all count. Shared caches and memory bandwidth do not.
"""

import argparse
import fnmatch
import json
import runpy
import time
from pathlib import Path
from statistics import median

import steps

import penlight

ROUNDS, BURST_SECONDS = 5, 0.1


def seconds(step: steps.Step, cores: int) -> float:
    penlight.set_num_threads(cores)
    times, deadline = [], time.perf_counter() + BURST_SECONDS
    while time.perf_counter() < deadline or len(times) < 3:
        penlight._C.simulate_cores(True)
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start - penlight._C.simulate_cores(False))
    return median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", type=Path, default=Path(__file__).with_name("workloads.py"))
    parser.add_argument("--only", nargs="+", default=["*"], help="globs of workload names")
    parser.add_argument("--cores", type=int, default=16)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    figures = {}
    for name, build in runpy.run_path(str(args.suite))["WORKLOADS"].items():
        if not any(fnmatch.fnmatch(name, glob) for glob in args.only):
            continue
        step = build()
        rounds = [(seconds(step, 1), seconds(step, args.cores)) for _ in range(ROUNDS)]
        alone, shared = map(median, zip(*rounds))
        figures[name] = alone, shared, median(one / many for one, many in rounds)
        if not args.json:
            print(f"{name:24}{alone * 1e3:9.2f} ms{shared * 1e3:9.2f} ms simulated{figures[name][2]:7.1f}x")
    if args.json:
        print(json.dumps(figures))


if __name__ == "__main__":
    main()
