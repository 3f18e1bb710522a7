"""The DataLoader: its settings, and iteration in the calling process."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from itertools import repeat
from typing import Any, Generic, Self, TypeVar

import penlight
from penlight import Generator
from penlight._names.discovery import submodule
from penlight._platform import usable_processors
from penlight.utils.data._utils.collate import default_collate, default_convert
from penlight.utils.data._utils.fetch import Fetcher
from penlight.utils.data._utils.pin_memory import pin_memory
from penlight.utils.data._utils.worker import get_worker_info
from penlight.utils.data.dataset import Dataset, IterableDataset
from penlight.utils.data.sampler import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    count_batches,
    draw_seed,
)

__all__ = ["DataLoader", "Dataset", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)
_collate_fn_t = Callable[[list[_T_co]], Any]
_worker_init_fn_t = Callable[[int], None]

_FIXED_SETTINGS = ("dataset", "sampler", "batch_sampler", "batch_size", "drop_last", "persistent_workers")
_PYTORCH_CONTEXT = "_DataLoader__multiprocessing_context"  # its name in PyTorch's pickles


class _DatasetKind:
    Map, Iterable = 0, 1

    @staticmethod
    def create_fetcher(
        kind: int, dataset: Any, auto_collation: bool, collate_fn: Any, drop_last: bool
    ) -> Fetcher:
        fetcher = Fetcher(dataset, collate_fn, auto_collation, drop_last, kind == _DatasetKind.Iterable)
        fetcher.rewind()
        return fetcher


class _InfiniteConstantSampler(Sampler[None]):
    """The sampler for a stream, which has no keys and ends by itself."""

    def __iter__(self) -> Iterator[None]:
        return repeat(None)


def _refuse_together(reason: str, **given: object) -> None:
    if names := [name for name, is_given in given.items() if is_given]:
        raise ValueError(f"DataLoader: {reason}, so leave out {' and '.join(names)}")


class DataLoader(Generic[_T_co]):
    """Batches of a dataset, in a sampler's order, made here or ahead of time by `num_workers` processes.

    `batch_size=None` gives single samples. `timeout` is the longest wait for a worker's batch in seconds, and
    `prefetch_factor` the number of batches that each worker makes ahead. With `in_order=False`, batches come
    as they are ready. `generator` decides the shuffle and the workers' seeds.
    """

    __initialized = False  # subclasses in other libraries clear this to replace the sampler

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        amounts = {"num_workers": num_workers, "timeout": timeout, "prefetch_factor": prefetch_factor or 0}
        for name, amount in amounts.items():
            if amount < 0:
                raise ValueError(f"DataLoader: {name} cannot be negative, but got {amount}")
        if num_workers == 0:
            prefetches = prefetch_factor is not None
            _refuse_together(
                "num_workers is 0", prefetch_factor=prefetches, persistent_workers=persistent_workers
            )
        elif prefetch_factor is None:
            prefetch_factor = 2
        self.dataset = dataset
        self.num_workers, self.prefetch_factor = num_workers, prefetch_factor
        self.persistent_workers, self.in_order, self.timeout = persistent_workers, in_order, timeout
        self.worker_init_fn, self.generator = worker_init_fn, generator
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.multiprocessing_context = multiprocessing_context
        self._dataset_kind = (
            _DatasetKind.Iterable if isinstance(dataset, IterableDataset) else _DatasetKind.Map
        )

        ordering = {"shuffle": shuffle, "sampler": sampler is not None}
        if self._dataset_kind == _DatasetKind.Iterable:
            reason = "an IterableDataset decides its own order"
            _refuse_together(reason, **ordering, batch_sampler=batch_sampler is not None)
            sampler = _InfiniteConstantSampler()
        elif sampler is not None:
            _refuse_together("the sampler decides the order", shuffle=shuffle)
        else:
            sampler = (
                RandomSampler(self.dataset, generator=generator)
                if shuffle
                else SequentialSampler(self.dataset)
            )
        if batch_sampler is not None:
            reason = "the batch_sampler decides the batches"
            _refuse_together(reason, **ordering, batch_size=batch_size != 1, drop_last=drop_last)
            batch_size = None
        elif batch_size is None:
            _refuse_together("batch_size=None makes no batches", drop_last=drop_last)
        else:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.batch_size, self.drop_last = batch_size, drop_last

        default = default_collate if self._auto_collation else default_convert
        self.collate_fn: Callable[[Any], Any] = default if collate_fn is None else collate_fn
        self._iterator: Any = None
        self._IterableDataset_len_called = None  # subclasses hand it on
        self.__initialized = True
        self.check_worker_number_rationality()

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED_SETTINGS:
            raise ValueError(f"a DataLoader's {name} is fixed when it is made; make another DataLoader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        for_pytorch = {_PYTORCH_CONTEXT: self._context, "_IterableDataset_len_called": None}
        return vars(self) | for_pytorch | {"_iterator": None}  # a copy starts workers of its own

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_context": state.get(_PYTORCH_CONTEXT), "in_order": True} | state)

    @property
    def multiprocessing_context(self) -> Any:
        """How workers are started. It can be set to a start method's name; None is the default one."""
        return self._context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if context is not None:
            import multiprocessing

            _refuse_together("num_workers is 0", multiprocessing_context=self.num_workers == 0)
            if isinstance(context, str):
                context = multiprocessing.get_context(context)
            if not isinstance(context, multiprocessing.context.BaseContext):
                raise TypeError(f"multiprocessing_context is a start method or a context, not {context!r}")
        self._context = context

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def check_worker_number_rationality(self) -> None:
        """Warns if there are more workers than cores for them."""
        if self.num_workers and self.num_workers > (cores := usable_processors()):
            message = f"DataLoader: {self.num_workers} workers will compete for {cores} cores"
            warnings.warn(message, stacklevel=3)

    def __len__(self) -> int:
        if self._dataset_kind == _DatasetKind.Map:
            return len(self._index_sampler)
        return count_batches(len(self.dataset), self.batch_size or 1, self.drop_last)

    def _get_iterator(self) -> _BaseDataLoaderIter:
        if self.num_workers == 0:
            return _SingleProcessDataLoaderIter(self)
        from penlight.utils.data._utils.prefetch import _MultiProcessingDataLoaderIter

        return _MultiProcessingDataLoaderIter(self)

    def __iter__(self) -> _BaseDataLoaderIter:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is None or not self._iterator._has_workers():
            self._iterator = self._get_iterator()
        else:
            self._iterator._reset(self)
        return self._iterator


class _BaseDataLoaderIter:
    """One pass over a loader."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._pins = loader.pin_memory and penlight.cuda.is_available()
        if loader.pin_memory and not self._pins:
            warnings.warn("DataLoader: pin_memory does nothing, as there is no accelerator", stacklevel=4)
        self._index_sampler = loader._index_sampler
        self._sampler_iter = iter(self._index_sampler)
        self._base_seed = draw_seed(loader.generator)  # drawn with no workers too, as in PyTorch
        self._dataset, self._dataset_kind, self._num_workers = (
            loader.dataset,
            loader._dataset_kind,
            loader.num_workers,
        )
        is_stream = self._dataset_kind == _DatasetKind.Iterable
        self._dataset_fetcher = Fetcher(
            self._dataset, loader.collate_fn, loader._auto_collation, loader.drop_last, is_stream
        )
        self._num_yielded = 0
        # For torchdata, whose subclasses fetch by themselves. They need not pin, since `__next__` does.
        self._auto_collation, self._collate_fn = loader._auto_collation, loader.collate_fn
        self._drop_last, self._timeout = loader.drop_last, loader.timeout
        self._persistent_workers, self._pin_memory = loader.persistent_workers, False
        self._shared_seed = self._IterableDataset_len_called = None

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        """Begins an epoch."""
        self._sampler_iter, self._num_yielded = iter(self._index_sampler), 0

    def _next_index(self) -> Any:
        return next(self._sampler_iter)

    def __iter__(self) -> Self:
        return self

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __next__(self) -> Any:
        batch = self._next_data()
        self._num_yielded += 1
        return pin_memory(batch) if self._pins else batch

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("a pass over a DataLoader cannot be pickled; pickle the loader instead")


class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def __init__(self, loader: DataLoader[Any]) -> None:
        if loader.timeout:
            raise AssertionError("DataLoader: timeout limits the wait for a worker, but num_workers is 0")
        super().__init__(loader)
        self._dataset_fetcher.rewind()

    def _next_data(self) -> Any:
        return self._dataset_fetcher.fetch(self._next_index())


def __getattr__(name: str) -> Any:
    if name != "_MultiProcessingDataLoaderIter":  # other libraries look for it here
        return submodule(__name__, name)
    from penlight.utils.data._utils.prefetch import _MultiProcessingDataLoaderIter

    return _MultiProcessingDataLoaderIter
