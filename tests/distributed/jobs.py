"""Runs all of a test module's checks in one job, since a launch costs more than they do."""

import functools
import importlib
import json
import subprocess
import sys
import tempfile
import traceback
from collections import defaultdict
from datetime import timedelta
from pathlib import Path

import pytest

import penlight as torch
import penlight.distributed as dist

ROOT = Path(__file__).parents[2]


def on_ranks(count):
    """Makes a test of a function of the rank. It runs on `count` ranks, with a new default group."""

    def decorate(body):
        def test():
            outcomes = _outcomes(body.__module__, count)
            failures = [
                f"rank {rank}: {each[body.__name__]}" for rank, each in outcomes if each[body.__name__]
            ]
            if failures:
                pytest.fail("\n".join(failures), pytrace=False)

        test.body, test.count = body, count
        return test

    return decorate


@functools.cache
def _outcomes(module, count):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "penlight",
            "run",
            "--nproc",
            str(count),
            "-m",
            __name__,
            module,
            folder,
        ]
        job = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
        if job.returncode or job.stdout or job.stderr:
            return [("any", defaultdict(lambda: f"status {job.returncode}\n{job.stdout}{job.stderr}"))]
        return [(rank, json.loads(Path(folder, str(rank)).read_text())) for rank in range(count)]


def main(module, folder):
    outcomes = {}
    for name, test in list(vars(importlib.import_module(module)).items()):
        if not name.startswith("test_"):
            continue
        dist.init_process_group("gloo", timeout=timedelta(seconds=30))
        rank = dist.get_rank()
        if getattr(test, "count", None) == dist.get_world_size():
            torch.manual_seed(0)
            try:
                test.body(rank)
            except BaseException:
                outcomes[name] = traceback.format_exc()
            else:
                outcomes[name] = None
        dist.destroy_process_group()
    Path(folder, str(rank)).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
