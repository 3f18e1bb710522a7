"""Times and weighs every op beside PyTorch, on the table of samples grown to where the kernel counts.

    python benchmarks/every_op.py --peer PYTHON_WITH_TORCH [--only GLOB ...] [--all]

A sample grows in all its dimensions if the op allows that, or else in some. Each op runs on about 250,000
elements and on ten times as many. The worst are listed: under half of PyTorch's speed at either size, or over
three times its peak memory and 32 MB more. An op whose samples cannot grow takes one from sized_samples.py.
One that has none there, or that PyTorch lacks, is left out.
"""

import argparse
import ctypes
import dataclasses
import fnmatch
import importlib
import json
import math
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, reduce
from itertools import islice
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from memory import PENLIGHT, megabytes

torch = importlib.import_module("torch" if "--work" in sys.argv else "penlight")
sys.path.insert(0, str(Path(__file__).parent.parent))
for _name in ("torch", "penlight"):  # the table and its pickles name either
    sys.modules.setdefault(_name, torch)
from sized_samples import SIZED  # noqa: E402

from tests.ops.table import ENTRIES, Call, Data  # noqa: E402

SIZES = 250_000, 2_500_000
MOST_BYTES = 3 << 30  # some samples grow into far larger jobs
MOST_RESULT = 16  # times the size
BURST_SECONDS, LONG_SECONDS = 0.01, 0.03  # an op that is longer at the first size is spared the second
LEAST_CALLS, MOST_CALLS, MOST_SECONDS = 4, 20, 1
SHORT_SECONDS = 20e-6  # under this no kernel counts, as for a view
LEAST_SPEED, MOST_MEMORY, SLACK_MB = 0.5, 3, 32
# Which dimensions grow, given the position and the rank.
GROWTHS: dict[str, Callable[[int, int], bool]] = {
    "all": lambda at, rank: True,
    "first": lambda at, rank: at == 0,
    "last": lambda at, rank: at == rank - 1,
}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, Call):
        return Call(mapped(function, value.args), mapped(function, value.kwargs))
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    return (
        type(value)(mapped(function, item) for item in value)
        if type(value) in (list, tuple)
        else function(value)
    )


def shapes_in(value: Any) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    mapped(
        lambda item: isinstance(item, Data | np.ndarray | torch.Tensor) and found.append(tuple(item.shape)),
        value,
    )
    return found


def grown_shape(shape: tuple[int, ...], growth: str, factor: int) -> tuple[int, ...]:
    return tuple(
        size * factor if size > 1 and GROWTHS[growth](at, len(shape)) else size
        for at, size in enumerate(shape)
    )


def factor_for(sample: Call, growth: str, elements: int) -> int:
    """One if the sample cannot grow."""

    def largest(factor: int) -> int:
        return max((math.prod(grown_shape(shape, growth, factor)) for shape in shapes_in(sample)), default=0)

    factor = 1
    while largest(2) > largest(1) and largest(factor) < elements:
        factor = math.ceil(factor * 1.05)
    return factor


@lru_cache(maxsize=48)
def drawn(data: Data, place: int, dtype: str) -> np.ndarray:
    values = data.draw(np.random.default_rng(place), dtype)
    return values.astype(dtype if hasattr(np, dtype) else "float32")


def grown(sample: Call, growth: str, elements: int, dtype: str, on_meta: bool = False) -> Call:
    """`growth` names a way to grow, or else the op whose sized sample stands in."""
    if growth in SIZED:
        sample, growth, elements = SIZED[growth](elements), "all", 0
    factor, places = factor_for(sample, growth, elements), iter(range(1000))

    def build(value: Any) -> Any:
        if not isinstance(value, Data | np.ndarray):
            return value
        shape = grown_shape(value.shape, growth, factor)
        if on_meta:
            return torch.empty(
                shape,
                dtype=getattr(torch, dtype if isinstance(value, Data) else value.dtype.name),
                device="meta",
            )
        if isinstance(value, Data):
            return torch.tensor(
                drawn(dataclasses.replace(value, shape=shape), min(next(places), 2), dtype)
            ).to(getattr(torch, dtype))
        return torch.tensor(np.tile(value, [new // max(old, 1) for new, old in zip(shape, value.shape)]))

    return mapped(build, sample)


def op_named(name: str) -> Callable[..., Any]:
    found = reduce(getattr, name.split("."), torch)
    return found if callable(found) else found.__get__


@contextmanager
def at_most(seconds: float) -> Iterator[None]:
    """Ends a loop in Python, such as one over a million pieces of a tensor."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def ways_to_grow(entry: Any, dtype: str) -> Iterator[tuple[Call, str]]:
    """Those whose result is not huge, where its shape can be known."""
    if entry.name in SIZED:
        yield Call((), {}), entry.name
        return
    for sample in entry.calls:
        for growth in (each for each in GROWTHS if factor_for(sample, each, SIZES[0]) > 1):
            try:
                pickle.dumps(sample)  # as it must be, to reach the other side
                call = grown(sample, growth, SIZES[1], dtype, on_meta=True)
                with at_most(0.1):
                    results = entry.op(*call.args, **call.kwargs) if entry.meta else ()
            except Exception:
                continue
            if (
                sum(map(math.prod, shapes_in(list(results) if isinstance(results, tuple) else results)))
                <= MOST_RESULT * SIZES[1]
            ):
                yield sample, growth


def cost(op: Callable[..., Any], call: Call) -> tuple[float, float]:
    """The least seconds of a few calls, and the megabytes by which they raised the peak."""
    getattr(torch._C, "empty_cache", lambda: None)()
    ctypes.CDLL(None).malloc_trim(0)  # so that neither side reuses memory unseen
    Path("/proc/self/clear_refs").write_text("5")
    before, times = megabytes("VmRSS"), list[float]()
    while len(times) < LEAST_CALLS or (sum(times) < BURST_SECONDS and len(times) < MOST_CALLS):
        start = time.perf_counter()
        op(*call.args, **call.kwargs)
        torch.cpu.synchronize()
        times.append(time.perf_counter() - start)
        if len(times) > 1 and min(times) > LONG_SECONDS:  # the first call may import, or touch fresh pages
            break
    return min(times), megabytes("VmHWM") - before


def costs_of(name: str, dtype: str, ways: list[tuple[Call, str]], sizes: tuple[int, ...], *_: Any) -> Any:
    """The case with the first way to grow that runs, the sizes that ran and their costs."""
    for sample, growth in ways:
        costs: list[tuple[float, float]] = []
        try:
            for size in sizes:
                if not costs or costs[0][0] < LONG_SECONDS:
                    call = grown(sample, growth, size, dtype)
                    with at_most(MOST_SECONDS):
                        costs.append(cost(op_named(name), call))
        except TimeoutError:
            costs.append((MOST_SECONDS, 0))
        except Exception:
            continue
        return dtype, [(sample, growth)], sizes[: len(costs)], costs
    return None


def work(cases: Path, results: Path) -> None:
    """Each op is marked before it runs, so that a new process can go on after one that crashed."""
    warnings.simplefilter("ignore")
    results.mkdir(exist_ok=True)
    for path in sorted(cases.iterdir(), key=lambda each: each.stat().st_mtime_ns):  # neighbours share data
        if not (result := results / path.name).exists():
            result.write_bytes(pickle.dumps(None))
            if case := pickle.loads(path.read_bytes()):
                result.write_bytes(pickle.dumps(costs_of(path.name, *case)))


def measure(
    peer: str, globs: list[str], folder: Path
) -> tuple[dict[str, tuple[float, float, float, float]], list[str]]:
    """Each op's worse speed-up, our seconds there, and both sides' megabytes. Then the ops left out."""
    import tests.ops.test_ops  # noqa: F401  # fills the table

    cases = {}
    (folder / "cases").mkdir(exist_ok=True)
    for name, entry in ENTRIES.items():
        if any(fnmatch.fnmatch(name, glob) for glob in globs) and not entry.view:
            dtype = next((each for each in ("float32", "complex64") if each in entry.dtypes), entry.dtypes[0])
            cases[name] = dtype, list(islice(ways_to_grow(entry, dtype), 4)), SIZES
    sides = []
    for name, case in cases.items():
        (folder / "cases" / name).write_bytes(pickle.dumps(case))
    for python, given, found in (([peer], "cases", "theirs"), (PENLIGHT, "theirs", "ours")):
        while status := subprocess.call([*python, __file__, "--work", folder / given, folder / found]):
            if status > 0 or python is PENLIGHT:  # PyTorch crashes on some pivots that have been repeated
                sys.exit(f"a worker ended with status {status}")
        results = {name: pickle.loads((folder / found / name).read_bytes()) for name in cases}
        sides.append({name: result for name, result in results.items() if result})
    figures = {}
    for name, (*_, ours) in sides[1].items():
        pairs = list(zip(ours, sides[0][name][-1]))
        speed, seconds = min(
            (max(theirs[0], SHORT_SECONDS) / max(mine[0], SHORT_SECONDS), mine[0]) for mine, theirs in pairs
        )
        figures[name] = speed, seconds, pairs[-1][0][1], pairs[-1][1][1]
    return figures, [name for name in cases if name not in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", help="a Python that has PyTorch")
    parser.add_argument("--only", nargs="+", default=["*"], help="globs of op names")
    parser.add_argument("--all", action="store_true", help="list every op, and name those left out")
    parser.add_argument(
        "--resume", type=Path, help="a folder that keeps the results, which are not measured again"
    )
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--work", type=Path, nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    if args.work:
        return work(*args.work)
    with tempfile.TemporaryDirectory() as folder:
        figures, left_out = measure(args.peer, args.only, args.resume or Path(folder))
    slow = [name for name, (speed, *_) in figures.items() if speed < LEAST_SPEED]
    heavy = [name for name, (*_, ours, theirs) in figures.items() if ours > MOST_MEMORY * theirs + SLACK_MB]
    mean = geometric_mean(speed for speed, *_ in figures.values())
    if args.json:
        lists = {"slow": sorted(slow, key=figures.__getitem__), "heavy": heavy}
        worst = {kind: {name: figures[name] for name in names} for kind, names in lists.items()}
        return print(json.dumps({"count": len(figures), "left out": len(left_out), "mean": mean, **worst}))
    print(f"{'op':50}{'speed-up':>9}{'ms':>9}{'MB':>7}{'PyTorch MB':>12}")
    for name in sorted(figures if args.all else {*slow, *heavy}, key=figures.__getitem__):
        speed, seconds, ours, theirs = figures[name]
        print(f"{name:50}{speed:9.2f}{seconds * 1e3:9.2f}{ours:7.0f}{theirs:12.0f}")
    print(f"{len(figures)} ops, mean {mean:.2f}x, {len(slow)} slow, {len(heavy)} heavy")
    if args.all:
        print("left out:", *left_out)


if __name__ == "__main__":
    main()
