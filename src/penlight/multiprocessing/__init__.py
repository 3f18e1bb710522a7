"""The standard library's `multiprocessing`, and ways to run one function in several processes."""

import multiprocessing
from multiprocessing import *  # noqa: F403

from penlight.multiprocessing import reductions
from penlight.multiprocessing.spawn import (
    ProcessContext,
    ProcessExitedException,
    ProcessRaisedException,
    SpawnContext,
    spawn,
    start_processes,
)

__all__ = [
    "ProcessContext",
    "ProcessExitedException",
    "ProcessRaisedException",
    "SpawnContext",
    "get_all_sharing_strategies",
    "get_sharing_strategy",
    "reductions",
    "set_sharing_strategy",
    "spawn",
    "start_processes",
]
__all__ += multiprocessing.__all__

_strategy = "file_descriptor"


def get_all_sharing_strategies() -> set[str]:
    """The names that `set_sharing_strategy` accepts."""
    return {"file_descriptor", "file_system"}


def get_sharing_strategy() -> str:
    """The name that was set last."""
    return _strategy


def set_sharing_strategy(new_strategy: str) -> None:
    """Records a strategy's name. Both mean anonymous memory, which needs few descriptors and no files."""
    global _strategy
    if new_strategy not in get_all_sharing_strategies():
        raise AssertionError(f"the strategies are 'file_descriptor' and 'file_system', not {new_strategy!r}")
    _strategy = new_strategy
