"""Only what PyTorch's pickles of a DistributedDataParallel name. Uneven inputs are not supported."""

from typing import Any, NamedTuple

from penlight._discovery import submodule


class _JoinConfig(NamedTuple):
    enable: bool
    throws: bool
    is_first: bool


def __getattr__(name: str) -> Any:
    return submodule(__name__, name)
