"""Gets one batch out of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from penlight import _C, Tensor
from penlight.utils.data._utils import collate, worker
from penlight.utils.data.dataset import Subset, TensorDataset, samples_at


def _inherits_lookup(dataset: Any, base: type) -> bool:
    """Whether `dataset` is a `base` that finds its samples as that does."""
    if not isinstance(dataset, base) or type(dataset).__getitem__ is not base.__getitem__:  # type: ignore[index]
        return False
    together = getattr(dataset, "__getitems__", None)
    return getattr(together, "__func__", together) is getattr(base, "__getitems__", None)


def _rows(table: Any, keys: list[Any]) -> Tensor | None:
    if not collate.is_stacked_plainly(table, 1):
        return None
    batch = worker.new_batch((len(keys), *table.shape[1:]), table.dtype)
    return batch if _C.gather_samples(batch, table, keys) else None


def _gather(dataset: Any, keys: list[Any]) -> Tensor | list[Any] | None:
    """What default_collate would give, without a tensor for each sample. None if anything could tell."""
    while _inherits_lookup(dataset, Subset) and type(dataset.indices) in (list, tuple, range):
        dataset, keys = dataset.dataset, [dataset.indices[key] for key in keys]
    if not _inherits_lookup(dataset, TensorDataset):
        return _rows(dataset, keys)
    columns = [_rows(table, keys) for table in dataset.tensors]
    return None if any(column is None for column in columns) else columns


def _collates_by_default(collate_fn: object) -> bool:
    collators = collate.default_collate_fn_map
    return (
        collate_fn is collate.default_collate
        and collators.get(Tensor) is collate.collate_tensor_fn
        and not any(issubclass(tuple, kind) for kind in collators)
    )


class Fetcher:
    """Makes a batch from a sampler's keys. Without `batched`, it converts one sample.

    For an IterableDataset only the number of keys counts, and StopIteration ends the stream.
    """

    def __init__(
        self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool, drop_last: bool, is_stream: bool
    ) -> None:
        self.dataset, self.collate_fn, self.batched, self.drop_last = dataset, collate_fn, batched, drop_last
        self.is_stream = is_stream
        self.dataset_iter: Iterator[Any] = iter(())  # torchdata saves and restores this and `ended`
        self.ended = False
        self._may_gather = False

    def rewind(self) -> None:
        """Begins an epoch."""
        if self.is_stream:
            self.dataset_iter, self.ended = iter(self.dataset), False
        has_tables = isinstance(self.dataset, Tensor | TensorDataset | Subset)
        self._may_gather = has_tables and _collates_by_default(self.collate_fn)

    def fetch(self, keys: Any) -> Any:
        if self.is_stream:
            return self.collate_fn(self._take(len(keys)) if self.batched else self._take(1)[0])
        if not self.batched:
            return self.collate_fn(self.dataset[keys])
        if (
            self._may_gather
            and type(keys) is list
            and keys
            and (batch := _gather(self.dataset, keys)) is not None
        ):
            return batch
        return self.collate_fn(samples_at(self.dataset, keys))

    def _take(self, count: int) -> list[Any]:
        samples = [] if self.ended else list(islice(self.dataset_iter, count))
        if len(samples) < count:
            self.ended = True  # some iterators would begin again if asked
            if self.drop_last or not samples:
                raise StopIteration
        return samples
