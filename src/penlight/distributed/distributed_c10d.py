"""The module that libraries import `penlight.distributed`'s names from."""

from typing import Any

from penlight import distributed
from penlight.distributed._groups import ProcessGroup, resolve


def _get_default_group() -> ProcessGroup:
    return resolve(None)


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(f"{__name__} has no {name!r}")
    return getattr(distributed, name)
