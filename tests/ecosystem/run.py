"""Runs small jobs of other libraries on penlight, and compares their numbers with PyTorch's.

A job is a file FOLDER/NAME_job.py whose last line of output is a JSON list of numbers. FOLDER/expected.json
has PyTorch's, and FOLDER/requirements.txt the libraries that gave them.
"""

import argparse
import fnmatch
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SECONDS = 240
QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}


class JobFailed(Exception):
    pass


def numbers(launcher: list[str], job: Path) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            done = subprocess.run(
                [*launcher, job],
                cwd=scratch,
                env=os.environ | QUIET,
                capture_output=True,
                text=True,
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise JobFailed(f"still running after {SECONDS} s") from None
    if done.returncode:
        raise JobFailed((done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1])
    try:
        return json.loads(done.stdout.splitlines()[-1])
    except (IndexError, ValueError):
        raise JobFailed("its last line of output is not JSON") from None


def check(job: Path, expected: list[float] | None) -> None:
    if expected is None:
        raise JobFailed("it has no expected numbers; run it with --record under PyTorch")
    got = numbers([sys.executable, "-m", "penlight", "run"], job)
    if len(got) != len(expected):
        raise JobFailed(f"it gave {len(got)} numbers, and PyTorch {len(expected)}")
    for at in np.flatnonzero(~np.isclose(got, expected, rtol=1e-3, atol=1e-6)):
        raise JobFailed(f"number {at} is {got[at]}, and PyTorch's {expected[at]}")


def record(job: Path, name: str, expected: dict[str, list[float]], table: Path) -> None:
    expected[name] = numbers([sys.executable], job)
    rows = ",\n".join(f" {json.dumps(key)}: {json.dumps(row)}" for key, row in sorted(expected.items()))
    table.write_text(f"{{\n{rows}\n}}\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", default=["*"], metavar="NAME", help="names of jobs, or patterns")
    parser.add_argument("--record", action="store_true", help="under PyTorch: write expected.json")
    args = parser.parse_args()
    table = args.folder / "expected.json"
    expected = json.loads(table.read_text()) if table.exists() else {}
    jobs = {path.stem.removesuffix("_job"): path.resolve() for path in args.folder.glob("*_job.py")}
    if unknown := [pattern for pattern in args.only if not fnmatch.filter(jobs, pattern)]:
        parser.error(f"{args.folder} has no job {unknown[0]}")
    chosen = sorted({name for pattern in args.only for name in fnmatch.filter(jobs, pattern)})
    right = 0
    for name in chosen:
        try:
            if args.record:
                record(jobs[name], name, expected, table)
            else:
                check(jobs[name], expected.get(name))
        except JobFailed as failure:
            print(f"{name:30}{failure}"[:300], flush=True)
        else:
            right += 1
            print(f"{name:30}right", flush=True)
    print(f"{right}/{len(chosen)} jobs right")
    return int(right < len(chosen))


if __name__ == "__main__":
    sys.exit(main())
