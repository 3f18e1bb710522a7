import os
import subprocess
import sys
import textwrap

import pytest

needs_the_allocator = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ, reason="under the sanitizer all memory comes from its own malloc"
)

PRELUDE = """
    import gc, os, resource, time
    import penlight as torch

    def field(path, name):
        return next(int(line.split()[1]) for line in open(path) if line.startswith(name)) / 1024

    def mb(name):
        return field("/proc/self/status", name)

    def private_mb():
        return field("/proc/self/smaps_rollup", "Private_Dirty")

    def allow(extra_mb):
        resource.setrlimit(resource.RLIMIT_AS, (int(mb("VmSize") + extra_mb) << 20,) * 2)

    def stack_of_64_megabytes():
        return torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(16))).eval()

    def falls_below(measure, limit, seconds=20):
        deadline = time.monotonic() + seconds
        while not (fell := measure() < limit) and time.monotonic() < deadline:
            time.sleep(0.02)
        return fell
"""


def in_fresh_process(body, prelude=PRELUDE, timeout=60, **settings):
    """Runs the code where no earlier test has warmed anything, and returns what it prints."""
    code = textwrap.dedent(prelude) + textwrap.dedent(body)
    env = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=env | settings, capture_output=True, text=True, timeout=timeout
    )
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.strip()


def on_one_thread(body):
    return in_fresh_process(body, OMP_NUM_THREADS="1")
