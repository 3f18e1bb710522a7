"""Runs every benchmark, and writes the figures into docs/performance.md between its `<!-- name -->` marks.

A mark such as `<!-- name avx512 -->` keeps that instruction set's figures apart.

python report.py --peer PYTHON_WITH_TORCH [--only SECTION ...]
"""

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import footprint
import memory
from compare import HERE, Worker, measure
from memory import PENLIGHT

import penlight

DOCS = HERE.parent / "docs"
LLAMA = HERE.parent / ".cache/llama"
ROUNDS = 7
Times = dict[str, tuple[float, float, float]]  # our seconds, the other's, and the speed-up


def table(rows: list[list[str]]) -> str:
    lines = [rows[0], ["---", *["--:"] * (len(rows[0]) - 1)], *rows[1:]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def output_of(python: list[str], script: str, *options: str) -> Any:
    return json.loads(subprocess.check_output([*python, str(HERE / script), *options]))


def race(suite: str, rival: list[str], threads: int | None = None) -> Times:
    ours, theirs = (
        Worker(PENLIGHT, HERE / suite, threads),
        Worker(rival, HERE / suite, threads),
    )
    try:
        return {name: measure(ours, theirs, name, ROUNDS) for name in theirs.names}
    finally:
        ours.process.kill(), theirs.process.kill()


def mean(times: Times) -> str:
    return f"**{geometric_mean(speedup for _, _, speedup in times.values()):.2f}**"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.01 else 1}f}"


def peak_gigaflops() -> float:
    native = "-mcpu=native" if platform.machine() in ("aarch64", "arm64") else "-march=native"
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-O2", native, "-ffp-contract=fast", "-pthread", "-o", f"{folder}/peak"]
        subprocess.check_call([os.environ.get("CXX", "c++"), str(HERE / "peak.cpp"), *flags])
        return float(subprocess.check_output([f"{folder}/peak", str(penlight.get_num_threads())]))


def hardware() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"*{penlight.get_num_threads()} cores of {found[1] if found else platform.machine()}, "
        f"`{penlight._C.instruction_set}` kernels, {platform.system()}, Python {platform.python_version()}*"
    )


def draw(times: Times) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "speed"})
    names = sorted(times, key=lambda name: times[name][2])
    figure, axes = plt.subplots(figsize=(7, 4.5), layout="constrained")
    bars = axes.barh(names, [times[name][2] - 1 for name in names], left=1)
    axes.bar_label(bars, [f"{times[name][2]:.2f}" for name in names], padding=3)
    axes.set(xscale="log", xlim=(0.7, 20), xlabel="speed-up over PyTorch (1 is level)")
    axes.set_xticks([1, 2, 4, 8, 16], ["1", "2", "4", "8", "16"])
    axes.minorticks_off()
    axes.axvline(1, color="black", linewidth=0.8)
    figure.savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


def speed(peer: str) -> str:
    peak, flops = peak_gigaflops(), output_of(PENLIGHT, "arithmetic.py")
    times, alone = race("workloads.py", [peer]), race("workloads.py", [peer], threads=1)
    peak = max(peak, peak_gigaflops())  # a shared machine has slow spells
    draw(times)
    rows = [["Workload", "penlight ms", "PyTorch ms", "Speed-up", "On one thread", "Share of peak"]]
    for name, (ours, theirs, speedup) in times.items():
        share = f"{flops[name] / ours / 1e9 / peak:.0%}" if flops[name] else ""
        ratios = [f"{speedup:.2f}", f"{alone[name][2]:.2f}"]
        rows.append([f"`{name}`", milliseconds(ours), milliseconds(theirs), *ratios, share])
    rows.append(["**Geometric mean**", "", "", mean(times), mean(alone), ""])
    return f"Together the cores peak at {peak:.0f} GFLOP/s in float32.\n\n{table(rows)}"


def suite_table(suite: str, peer: str) -> str:
    times = race(suite, [peer])
    rows = [
        [f"`{name}`", milliseconds(a), milliseconds(b), f"{ratio:.2f}"]
        for name, (a, b, ratio) in times.items()
    ]
    head = ["Workload", "penlight ms", "PyTorch ms", "Speed-up"]
    return table([head, *rows, ["**Geometric mean**", "", "", mean(times)]])


def rivals(peer: str, precision: str, *options: str) -> str:
    results = output_of(
        [sys.executable], "rivals.py", "--json", "--peer", peer, "--precision", precision, *options
    )
    engines = list(next(iter(results.values()))[0])
    rows = [["Model", *(f"{engine} ms" for engine in engines), "Speed-up over the best"]]
    for name, (times, ratio) in results.items():
        cells = [milliseconds(times[engine]) if engine in times else "" for engine in engines]
        rows.append([f"`{name}`", *cells, f"{ratio:.2f}"])
    overall = geometric_mean(ratio for _, ratio in results.values())
    return table([*rows, ["**Geometric mean**", *[""] * len(engines), f"**{overall:.2f}**"]])


def tokens(peer: str) -> str:
    subprocess.check_call([HERE.parent / "tools/make-llama", LLAMA], stdout=sys.stderr)
    rates = output_of([sys.executable], "tokens.py", "--json", "--llama", str(LLAMA))
    rows = [
        [name, f"{ours:.0f}", f"{theirs:.0f}", f"{ours / theirs:.2f}"]
        for name, (ours, theirs) in rates.items()
    ]
    return table([["", "penlight tokens/s", "llama.cpp tokens/s", "Speed-up"], *rows])


def cores(peer: str) -> str:
    figures = output_of(PENLIGHT, "cores.py", "--json")
    rows = [
        [f"`{name}`", milliseconds(alone), milliseconds(shared), f"{ratio:.1f}"]
        for name, (alone, shared, ratio) in figures.items()
        if alone > 0.01
    ]
    return table([["Workload", "ms on one core", "Simulated ms on 16", "Simulated speed-up"], *rows])


def every_op(peer: str) -> str:
    found = output_of([sys.executable], "every_op.py", "--json", "--peer", peer)
    slow = [f"`{name}` {speed:.2f}" for name, (speed, *_) in found["slow"].items()]
    heavy = [f"`{name}` {ours:.0f} ({theirs:.0f})" for name, (*_, ours, theirs) in found["heavy"].items()]
    rows = [
        ["Ops measured", str(found["count"])],
        ["Left out, since no sample can grow", str(found["left out"])],
        ["Geometric mean of the speed-ups", f"{found['mean']:.2f}"],
        ["Under half of PyTorch's speed", ", ".join(slow)],
        ["Over the bound on memory, in MB (PyTorch's)", ", ".join(heavy)],
    ]
    return "\n".join(f"| {name} | {value} |" for name, value in [("", ""), ("---", "---"), *rows])


def size(peer: str) -> str:
    rows = [["", "penlight", "PyTorch", "Ratio"]]
    for name, (program, timed, _) in footprint.MEASURES.items():
        ours = footprint.figure(sys.executable, "penlight", program, timed)
        theirs = footprint.figure(peer, "torch", program, timed)
        rows.append([name, f"{ours:.3g}", f"{theirs:.3g}", f"{theirs / ours:.1f}"])
    return table(rows)


def checkpoints(peer: str) -> str:
    rows = [["", "Save ms", "Flush to disk ms", "Load ms", "MB added by saving", "MB added by loading"]]
    turns = [[output_of(python, "checkpoints.py") for python in (PENLIGHT, [peer])] for _ in range(5)]
    for name, runs in zip(("penlight", "PyTorch"), zip(*turns)):
        figures = {key: median(run[key] for run in runs) for key in runs[0]}
        times = [f"{figures[key] * 1e3:.0f}" for key in ("save", "flush", "load")]
        rows.append([name, *times, f"{figures['save MB']:.0f}", f"{figures['load MB']:.0f}"])
    return table(rows)


def loading(peer: str) -> str:
    ours, theirs = (output_of(python, "loading.py", "--json") for python in (PENLIGHT, [peer]))
    rows = [
        [name, f"{rate:.0f}", f"{theirs[name]:.0f}", f"{rate / theirs[name]:.2f}"]
        for name, rate in ours.items()
    ]
    return table([["Loader", "penlight batches/s", "PyTorch batches/s", "Speed-up"], *rows])


def ranks(peer: str) -> str:
    text = subprocess.check_output([sys.executable, HERE / "data_parallel.py", "--peer", peer], text=True)
    rows = [line.split() for line in text.splitlines()[-2:]]
    return table([["", "Images/s on one rank", "On two", "Ratio", "Ratio of the fastest rounds"], *rows])


SECTIONS: dict[str, Callable[[str], str]] = {
    "speed": speed,
    "variants": lambda peer: suite_table("variants.py", peer),
    "pretrained": lambda peer: suite_table("pretrained.py", peer),
    "rivals": lambda peer: rivals(peer, "float32"),
    "rivals-export": lambda peer: rivals(peer, "float32", "--ours", "export"),
    "rivals-bfloat16": lambda peer: rivals(peer, "bfloat16"),
    "rivals-int8": lambda peer: rivals(peer, "int8", "--only", "text*"),
    "tokens": tokens,
    "cores": cores,
    "fields": lambda peer: suite_table("fields.py", peer),
    "every-op": every_op,
    "footprint": size,
    "memory": lambda peer: table(memory.peaks(peer)),
    "growth": lambda peer: table(memory.growth()),
    "checkpoints": checkpoints,
    "loading": loading,
    "ranks": ranks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has PyTorch")
    parser.add_argument("--only", nargs="+", choices=list(SECTIONS), default=list(SECTIONS))
    args = parser.parse_args()
    page = DOCS / "performance.md"
    for name in args.only:
        text = SECTIONS[name](args.peer)
        print(text, end="\n\n", flush=True)
        old, own = page.read_text(), f"<!-- {name} {penlight._C.instruction_set} -->\n"
        before, mark, rest = old.partition(own if own in old else f"<!-- {name} -->\n")
        page.write_text(f"{before}{mark}{text}\n\n{hardware()}\n{rest[rest.index('<!-- end -->') :]}")


if __name__ == "__main__":
    main()
