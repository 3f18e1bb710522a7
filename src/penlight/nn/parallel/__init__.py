"""Wrappers that spread a model's work over devices or processes."""

from typing import TYPE_CHECKING, Any

from penlight._names.discovery import submodule
from penlight.nn.parallel.data_parallel import DataParallel as DataParallel
from penlight.nn.parallel.data_parallel import data_parallel as data_parallel

if TYPE_CHECKING:
    from penlight.nn.parallel.distributed import DistributedDataParallel as DistributedDataParallel


def __getattr__(name: str) -> Any:
    if name == "DistributedDataParallel":
        return submodule(__name__, "distributed").DistributedDataParallel
    if name in ("gather", "parallel_apply", "replicate", "scatter"):
        return getattr(submodule(__name__, "scatter_gather"), name)
    return submodule(__name__, name)
