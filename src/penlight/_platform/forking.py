"""Keeps a fork from cutting a first import in half.

Much of penlight loads on first use, on whatever thread. A child has only the thread that forked, so it would
wait for ever on a module that another was loading. Only the import system's own locks tell of an import from
its very start.
"""

import _thread
import sys
import time
from importlib import _bootstrap

from penlight._platform import at_fork

_PACKAGES = ("penlight", "torch", "numpy", "scipy")
_MOST_SECONDS = 5.0  # the other thread may be waiting for a module that the forking one is loading

_locks = vars(_bootstrap)["_module_locks"]


def _loading_elsewhere() -> list[str]:
    ours = (name for name in list(_locks) if name.partition(".")[0] in _PACKAGES)
    owners = {name: getattr(held(), "owner", None) for name in ours if (held := _locks.get(name))}
    return [name for name, owner in owners.items() if owner not in (None, _thread.get_ident())]


def _await_imports() -> None:
    deadline = time.monotonic() + _MOST_SECONDS
    while _loading_elsewhere() and time.monotonic() < deadline:
        # If logging was imported after this module, it has taken its lock already, which an import may need.
        lock = getattr(sys.modules.get("logging"), "_lock", None)
        if lock is None or not lock._is_owned():
            time.sleep(0.001)
            continue
        lock.release()
        try:
            time.sleep(0.001)
        finally:
            lock.acquire()


def _forget_imports() -> None:
    """Has the child begin anew on those that started after the wait, or outlasted it."""
    for name in _loading_elsewhere():
        _locks.pop(name, None)
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


at_fork(before=_await_imports, after_in_child=_forget_imports)
