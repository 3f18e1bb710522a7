"""What a dataset can learn about the worker that it runs in."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from penlight import _C, Tensor
from penlight._core.dtypes import dtype
from penlight._core.value_types import CPU

if TYPE_CHECKING:
    from penlight._core.value_types import Ints


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, how many there are, the seed that it began with, and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_worker_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a DataLoader's worker, facts about it. Elsewhere None."""
    return _worker_info


def _generate_state(base_seed: int, worker_id: int) -> list[int]:
    """The four words with which a worker seeds NumPy."""
    from numpy.random import SeedSequence

    high, low = divmod(base_seed, 2**32)
    return SeedSequence([worker_id, low, high, 0]).generate_state(4).tolist()


class ManagerWatchdog:
    """For a library's own worker, as are the two messages below: whether the process that made it lives."""

    def __init__(self) -> None:
        self._parent = os.getppid()

    def is_alive(self) -> bool:
        return os.getppid() == self._parent


class _IterableDatasetStopIteration:
    def __init__(self, worker_id: int) -> None:
        self.worker_id = worker_id


class _ResumeIteration:
    def __init__(self, seed: int | None = None) -> None:
        self.seed = seed


def private_batch(shape: Ints, dtype: dtype) -> Tensor:
    return _C.empty(shape, None, dtype, CPU)


# Makes room for a batch. A worker replaces it, so that the batch is built where the main process reads it.
new_batch: Callable[[Ints, dtype], Tensor] = private_batch
