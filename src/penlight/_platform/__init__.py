"""All that differs between systems. `files`, `handles` and `streams` choose between posix/ and windows/.

Linux has more than POSIX gives. Whether that is used follows the core's build, and not `sys.platform`, so
that macOS's code can be tested on Linux.
"""

import os
import sys
from collections.abc import Callable

from penlight import _C

IS_LINUX: bool = _C.platform_name() == "Linux"
IS_WINDOWS = sys.platform == "win32"
# What a file's name cannot hold.
UNFIT_FOR_NAMES = '/\\<>:"|?*' + "".join(map(chr, range(32))) if IS_WINDOWS else "/"


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, on a system that has no fork too."""
    if sys.platform != "win32":
        os.register_at_fork(**handlers)


def usable_processors() -> int:
    """How many this process may run on. Two threads of one core count as two."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" and IS_LINUX else os.cpu_count() or 1
