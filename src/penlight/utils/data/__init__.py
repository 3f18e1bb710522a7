"""Datasets, the orders to read them in, and a loader that makes batches of them."""

from typing import TYPE_CHECKING, Any

from penlight._names.discovery import submodule
from penlight.utils.data._utils.collate import default_collate, default_convert
from penlight.utils.data._utils.worker import get_worker_info
from penlight.utils.data.dataloader import DataLoader, _DatasetKind
from penlight.utils.data.dataset import (
    ChainDataset,
    ConcatDataset,
    Dataset,
    IterableDataset,
    StackDataset,
    Subset,
    TensorDataset,
    random_split,
)
from penlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

if TYPE_CHECKING:
    from penlight.utils.data.distributed import DistributedSampler

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "DistributedSampler",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "StackDataset",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "_DatasetKind",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]


def __getattr__(name: str) -> Any:
    if name == "DistributedSampler":
        return submodule(__name__, "distributed").DistributedSampler
    return submodule(__name__, name)
