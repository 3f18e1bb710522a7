"""Gets one batch out of a dataset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from penlight.utils.data.dataset import IterableDataset, samples_at


class Fetcher:
    """Makes a batch from a sampler's keys. Without `batched`, it converts one sample.

    For an IterableDataset only the number of keys counts, and StopIteration ends the stream.
    """

    def __init__(
        self, dataset: Any, collate_fn: Callable[[Any], Any], batched: bool, drop_last: bool
    ) -> None:
        self.dataset, self.collate_fn, self.batched, self.drop_last = dataset, collate_fn, batched, drop_last
        self.is_stream = isinstance(dataset, IterableDataset)
        self._stream: Iterator[Any] = iter(())

    def rewind(self) -> None:
        """Begins an epoch."""
        if self.is_stream:
            self._stream = iter(self.dataset)

    def __call__(self, keys: Any) -> Any:
        if self.is_stream:
            return self.collate_fn(self._take(len(keys)) if self.batched else next(self._stream))
        if not self.batched:
            return self.collate_fn(self.dataset[keys])
        return self.collate_fn(samples_at(self.dataset, keys))

    def _take(self, count: int) -> list[Any]:
        samples = list(islice(self._stream, count))
        if len(samples) < count:
            self._stream = iter(())  # some iterators would begin again if asked
            if self.drop_last or not samples:
                raise StopIteration
        return samples
