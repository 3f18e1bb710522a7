"""The limits that Linux's control groups put on this process."""

import math
import os

from penlight import _C
from penlight._platform import IS_LINUX


def _words(*path: str) -> list[list[str]]:
    try:
        with open(os.path.join(*path), errors="surrogateescape") as file:
            return [line.split() for line in file]
    except OSError:
        return []


def _numbers(folder: str, *names: str) -> list[int]:
    """The numbers in those of the files that exist. "max" and -1, which mean no limit, are left out."""
    return [int(word) for name in names for line in _words(folder, name) for word in line if word.isdigit()]


def _folders(process: str) -> list[str]:
    """The process's groups for processor time and memory, and every visible group that contains them."""
    paths = {}
    for line in _words(process, "cgroup"):
        _, controllers, path = " ".join(line).split(":", 2)
        paths.update(dict.fromkeys(controllers.split(","), path))  # version 2 lists none
    folders = []
    for _, _, _, root, mount, *_, kind, _, options in (
        line for line in _words(process, "mountinfo") if len(line) > 9
    ):
        mounted = {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, [])
        for name in paths.keys() & mounted & {"", "cpu", "memory"}:
            steps = os.path.relpath(paths[name], root).split("/")
            steps = [] if steps[0] in (".", "..") else steps
            folders += [os.path.join(mount, *steps[:depth]) for depth in range(len(steps) + 1)]
    return folders


def quotas(process: str = "/proc/self") -> tuple[int, int]:
    """The most cores and bytes that the groups allow. Zero stands for no limit."""
    cores, sizes = [], []
    for folder in _folders(process):
        time = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(time) == 2:
            cores.append(math.ceil(time[0] / time[1]))
        sizes += _numbers(folder, "memory.max", "memory.high", "memory.limit_in_bytes")
    return min(cores, default=0), min(sizes, default=0)


def apply() -> None:
    if IS_LINUX:
        _C.set_quotas(*quotas())
