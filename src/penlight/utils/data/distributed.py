"""A sampler that gives each rank its share of a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Sized
from itertools import cycle, islice
from typing import Any, TypeVar

import penlight
from penlight.utils.data.sampler import Sampler

_T_co = TypeVar("_T_co", covariant=True)


class DistributedSampler(Sampler[_T_co]):
    """Every `num_replicas`-th index of an order that all ranks share, starting at `rank`.

    Each rank gets equally many: the order wraps round to fill up, or with `drop_last` loses its tail.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas: int = (
            penlight.distributed.get_world_size() if num_replicas is None else num_replicas
        )
        self.rank: int = penlight.distributed.get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ValueError(f"{self.num_replicas} replicas have no rank {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = (
            dataset,
            shuffle,
            seed,
            drop_last,
            0,
        )
        whole, left_over = divmod(len(dataset), self.num_replicas)
        self.num_samples = whole + bool(left_over and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Chooses the shuffle. Without a call before each epoch, they all have the same one."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[Any]:
        order: Sequence[int] = range(len(self.dataset))
        if self.shuffle:
            generator = penlight.Generator().manual_seed(self.seed + self.epoch)
            order = penlight.randperm(len(order), generator=generator, device="cpu").tolist()
        return islice(cycle(order), self.rank, self.total_size, self.num_replicas)
