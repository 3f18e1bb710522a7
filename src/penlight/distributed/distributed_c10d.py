"""The module that libraries import `penlight.distributed`'s names from."""

from typing import Any

from penlight import distributed
from penlight._names.discovery import submodule
from penlight.distributed._groups import ProcessGroup, resolve
from penlight.distributed._setup import _groups

_pg_map = _groups


def _get_default_group() -> ProcessGroup:
    return resolve(None)


def _get_global_rank(group: ProcessGroup, rank: int) -> int:
    return distributed.get_global_rank(group, rank)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        return submodule(__name__, name)
    return getattr(distributed, name)
