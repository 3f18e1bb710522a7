"""Compares what penlight and PyTorch cost before and around the arithmetic. Above 1, penlight is lighter.

python benchmarks/footprint.py --peer PYTHON_WITH_TORCH
"""

import argparse
import statistics
import subprocess
import sys
import time

FIRST_STEP = """
model = torch.nn.Sequential(torch.nn.Conv2d(1, 4, 3), torch.nn.Flatten(), torch.nn.Linear(144, 2))
optimizer = torch.optim.Adam(model.parameters())
torch.nn.functional.cross_entropy(model(torch.randn(4, 1, 8, 8)), torch.tensor([0, 1, 0, 1])).backward()
optimizer.step()
"""
RESIDENT = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
"""
VIEW_BYTES = f"""{RESIDENT}
base = torch.zeros(4, 4, 4)
before = resident()
views = [base.transpose(0, 2) for _ in range(200_000)]
print((resident() - before) / len(views))
"""
INSTALLED_MEGABYTES = """
import pathlib
print(sum(f.stat().st_size for f in pathlib.Path(torch.__file__).parent.rglob("*") if f.is_file()) / 1e6)
"""
# name: (program, whether its figure is its wall time, the least acceptable ratio)
MEASURES = {
    "seconds to first step": (FIRST_STEP, True, 15.0),
    "MB resident after it": (f"{FIRST_STEP}{RESIDENT}print(resident() / 1e6)", False, 5.0),
    "MB of the package": (INSTALLED_MEGABYTES, False, 40.0),
    "bytes per view": (VIEW_BYTES, False, 1.5),
}


def figure(python: str, library: str, program: str, timed: bool) -> float:
    command = [python, "-c", f"import {library} as torch\n{program}"]
    if not timed:
        return float(subprocess.check_output(command))
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.check_call(command)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has PyTorch")
    parser.add_argument("--noise", action="store_true", help="compare PyTorch with itself")
    args = parser.parse_args()
    candidate = (args.peer, "torch") if args.noise else (sys.executable, "penlight")
    short = []
    print(f"{'':24}{'penlight':>10}{'PyTorch':>10}{'ratio':>8}{'target':>8}")
    for name, (program, timed, target) in MEASURES.items():
        ours, theirs = figure(*candidate, program, timed), figure(args.peer, "torch", program, timed)
        print(f"{name:24}{ours:10.2f}{theirs:10.2f}{theirs / ours:8.1f}{target:8.1f}")
        if theirs / ours < target:
            short.append(f"{name} {theirs / ours:.1f}x")
    print("short: " + ", ".join(short) if short else "all targets met")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main())
