import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import time

import psutil
import pytest

from penlight.utils.data import Dataset

START_METHODS = ["fork", "spawn", "forkserver"]
takes_every_descriptor = pytest.mark.skipif(
    "ASAN_OPTIONS" in os.environ,
    reason="UBSan opens a pipe to check a type, and reports a fault if it cannot",
)


class Items(Dataset):
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def allow_descriptors(more):
    import resource  # Windows lacks it, and uses the rest of this file

    limit = psutil.Process().num_fds() + more
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))


def shared_mappings():
    with open("/proc/self/maps") as maps:
        return sum("memfd:penlight" in line for line in maps)


def is_running(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def all_end(pids):
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not any(map(is_running, pids))


def group_members(group):
    members = []
    for pid in psutil.pids():
        with contextlib.suppress(ProcessLookupError):
            members += [pid] * (os.getpgid(pid) == group)
    return members


@contextlib.contextmanager
def program(folder, source, *args):
    """Runs a script in a process group of its own, which is killed afterwards."""
    script = folder / "program.py"
    script.write_text(textwrap.dedent(source))
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(
        [sys.executable, "-u", script, *args], text=True, process_group=0, **pipes
    ) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def output_of(folder, source, *args):
    with program(folder, source, *args) as process:
        output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "")
    return output.strip()
