"""Checks a framework against answers recorded from PyTorch."""

import argparse
import importlib
import json
import multiprocessing
import pickle
import sys
import warnings
from collections.abc import Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from .compare import difference
from .layouts import LAYOUTS
from .neutral import Decoder, Node
from .rules import STRIDE_DEPENDENT, matches
from .runner import invoke, resolve, run

SECONDS_PER_CASE = 20


def failure(fw: Any, case: Node, layouts: bool) -> str | None:
    """Why the case fails, or None."""
    if "error" in case:
        try:
            invoke(Decoder(fw), case)
        except Exception as error:
            right = case["error"] in (cls.__name__ for cls in type(error).__mro__)
            return None if right else f"raised {type(error).__name__}, expected {case['error']}"
        return f"did not raise {case['error']}"
    others = LAYOUTS if layouts and not matches(case["name"], STRIDE_DEPENDENT) else {}
    for name, layout in {"": None, **others}.items():
        try:
            why = difference(run(fw, case, layout), case["expected"], case, aliasing=layout is None)
        except Exception as error:
            why = f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"
        if why:
            return f"{name} layout: {why}" if layout else why
    return None


def _child(fw: Any, path: Path, layouts: bool, pipe: Connection) -> None:
    warnings.simplefilter("ignore")
    for number, case in enumerate(pickle.loads(path.read_bytes())):
        try:
            resolve(fw, case["name"], case["form"])
        except AttributeError:
            pipe.send("missing")
        else:
            why = failure(fw, case, layouts)
            pipe.send(why and f"case {number} ({case.get('dtype', 'bad input')}): {why}")


def check_op(fw: Any, path: Path, count: int, layouts: bool) -> Iterator[str | None]:
    """Each case's failure or None. A forked child runs them; a crash or a hang ends the op."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=_child, args=(fw, path, layouts, sender))
    child.start()
    sender.close()
    try:
        for number in range(count):
            if not receiver.poll(SECONDS_PER_CASE):
                yield f"case {number}: no answer in {SECONDS_PER_CASE} s"
                break
            yield receiver.recv()
    except EOFError:
        child.join(SECONDS_PER_CASE)
        yield f"case {number}: crashed with exit code {child.exitcode}"
    finally:
        child.kill()
        child.join()
        receiver.close()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache", type=Path)
    parser.add_argument("--candidate", default="penlight", help="importable module to check")
    parser.add_argument("--only", default="*", metavar="GLOB", help="check only the names that match")
    parser.add_argument("--list", type=Path, metavar="FILE", help="check only the names in this file")
    parser.add_argument("--layouts", action="store_true", help="also run each case in other memory layouts")
    parser.add_argument("--verbose", action="store_true", help="print every failing case")
    parser.add_argument("--min", type=float, default=0, metavar="PERCENT", help="exit 1 if fewer ops pass")
    args = parser.parse_args()
    try:
        counts = json.loads((args.cache / "index.json").read_text())["cases"]
        lines = args.list.read_text().splitlines() if args.list else counts
        fw = importlib.import_module(args.candidate)
    except (OSError, ImportError) as error:
        parser.error(str(error))
    listed = {name for line in lines for name in line.partition("#")[0].split()}
    if unknown := listed - counts.keys():
        parser.error(f"not in the cache: {' '.join(sorted(unknown))}")
    names = sorted(name for name in listed if matches(name, args.only))
    if not names:
        parser.error("no name is selected")
    good_ops = good_cases = 0
    for name in names:
        results = list(check_op(fw, args.cache / f"{name}.pkl", counts[name], args.layouts))
        reasons = list(dict.fromkeys(filter(None, results)))
        good_ops += not reasons
        good_cases += results.count(None)
        for reason in reasons if args.verbose else reasons[:1]:
            print(f"{name}: {reason}", flush=True)
    scores = {"ops": (good_ops, len(names)), "cases": (good_cases, sum(counts[name] for name in names))}
    print(", ".join(f"{k}: {p}/{n} ({1000 * p // n / 10}%)" for k, (p, n) in scores.items()))
    return int(100 * good_ops / len(names) < args.min)


if __name__ == "__main__":
    sys.exit(main())
