"""Wrappers that spread a model's work over devices or processes."""

from typing import TYPE_CHECKING, Any

from penlight._names.discovery import submodule
from penlight.nn.parallel.data_parallel import DataParallel as DataParallel

if TYPE_CHECKING:
    from penlight.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel


def __getattr__(name: str) -> Any:
    if name == "DistributedDataParallel":
        return submodule(__name__, "distributed").DistributedDataParallel
    return submodule(__name__, name)
