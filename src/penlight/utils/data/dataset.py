"""Collections of samples, and ways to combine and split them."""

from __future__ import annotations

import math
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any, Generic, TypeVar

import penlight
from penlight import Generator, Tensor, default_generator
from penlight.utils.data.sampler import device_of

__all__ = [
    "ChainDataset",
    "ConcatDataset",
    "Dataset",
    "IterableDataset",
    "StackDataset",
    "Subset",
    "TensorDataset",
    "random_split",
]

_T_co = TypeVar("_T_co", covariant=True)


class Dataset(Generic[_T_co]):
    """Samples that are looked up by key. A subclass defines `__getitem__`, and usually `__len__`.

    If it defines `__getitems__(keys)`, a loader asks that for the list of a batch's samples.
    """

    def __getitem__(self, index: Any) -> _T_co:
        raise NotImplementedError(f"{type(self).__name__} has to define __getitem__")

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T_co], Iterable[_T_co]):
    """Samples that come as a stream. Each worker iterates over its own copy; see `get_worker_info`."""

    def __add__(self, other: Dataset[_T_co]) -> Dataset[_T_co]:
        return ChainDataset([self, other])


def samples_at(dataset: Any, keys: Any) -> Any:
    """The samples for a batch of keys: all at once if the dataset offers that."""
    together = getattr(dataset, "__getitems__", None)
    return together(keys) if together else [dataset[key] for key in keys]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Sample `i` is row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        lengths = [tensor.size(0) for tensor in tensors]
        if len(set(lengths)) > 1:
            raise AssertionError(f"TensorDataset: the tensors need equally many rows, but have {lengths}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple([tensor[index] for tensor in self.tensors])

    def __len__(self) -> int:
        return self.tensors[0].size(0)


class StackDataset(Dataset[Any]):
    """Datasets of one length side by side. A sample is a tuple, or a dict if they are given by keyword."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ValueError("StackDataset takes one or more datasets, all by position or all by keyword")
        self.datasets: Any = args or kwargs
        lengths = [len(part) for part in self._parts()]
        if len(set(lengths)) > 1:
            raise ValueError(f"StackDataset: the datasets need one length, but have {lengths}")

    def _parts(self) -> list[Any]:
        return list(self.datasets.values() if isinstance(self.datasets, dict) else self.datasets)

    def _sample(self, fields: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, fields)) if isinstance(self.datasets, dict) else tuple(fields)

    def __getitem__(self, index: Any) -> Any:
        return self._sample(part[index] for part in self._parts())

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:
            return [self[index] for index in indices]
        columns = [samples_at(part, indices) for part in self._parts()]
        if any(len(column) != len(indices) for column in columns):
            found = [len(column) for column in columns]
            raise ValueError(f"StackDataset asked each dataset for {len(indices)} samples, but got {found}")
        return [self._sample(fields) for fields in zip(*columns)]

    def __len__(self) -> int:
        return len(self._parts()[0])


class ConcatDataset(Dataset[_T_co]):
    """Indexed datasets end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise AssertionError("ConcatDataset needs at least one dataset")
        if any(isinstance(part, IterableDataset) for part in self.datasets):
            raise AssertionError("ConcatDataset cannot index an IterableDataset; use ChainDataset")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        """Where each dataset ends."""
        return list(accumulate(map(len, sequence)))

    cummulative_sizes = property(lambda self: self.cumulative_sizes)  # an early spelling

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, idx: int) -> _T_co:
        position = idx + len(self) if idx < 0 else idx
        if not 0 <= position < self.cumulative_sizes[-1]:
            raise (ValueError if idx < 0 else IndexError)(f"there is no sample {idx} among {len(self)}")
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - self.cumulative_sizes[part - 1] if part else position]


class ChainDataset(IterableDataset[Any]):
    """Streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def _streams(self) -> Iterator[Any]:
        for part in self.datasets:
            if not isinstance(part, IterableDataset):
                raise AssertionError(f"ChainDataset joins IterableDatasets, but got {type(part).__name__}")
            yield part

    def __iter__(self) -> Iterator[Any]:
        return (sample for stream in self._streams() for sample in stream)

    def __len__(self) -> int:
        return sum(map(len, self._streams()))


class Subset(Dataset[_T_co]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[_T_co], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, idx: Any) -> _T_co:
        key = [self.indices[each] for each in idx] if isinstance(idx, list) else self.indices[idx]
        return self.dataset[key]

    def __getitems__(self, indices: list[int]) -> list[_T_co]:
        if type(self).__getitem__ is not Subset.__getitem__:
            return [self[index] for index in indices]
        return samples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


def _apportion(total: int, fractions: Sequence[float]) -> list[int]:
    """Rounds each share down, and deals out what is left from the first one on."""
    if not all(0 <= fraction <= 1 for fraction in fractions):
        raise ValueError(f"random_split: fractions lie between 0 and 1, but got {list(fractions)}")
    floors = [math.floor(total * fraction) for fraction in fractions]
    each, extra = divmod(total - sum(floors), len(floors))
    counts = [floor + each + (at < extra) for at, floor in enumerate(floors)]
    for at, count in enumerate(counts):
        if count == 0:
            warnings.warn(f"random_split: part {at} gets none of the {total} samples", stacklevel=3)
    return counts


def random_split(
    dataset: Any, lengths: Sequence[int | float], generator: Generator | None = default_generator
) -> list[Subset[Any]]:
    """Shuffles `dataset` into disjoint parts. `lengths` are counts, or fractions that sum to one."""
    total, given = len(dataset), sum(lengths)
    counts: Sequence[Any] = _apportion(total, lengths) if given <= 1 and math.isclose(given, 1) else lengths
    if sum(counts) != total or min(counts, default=0) < 0:
        raise ValueError(f"random_split: the lengths {list(lengths)} do not divide up {total} samples")
    order = penlight.randperm(total, generator=generator, device=device_of(generator)).tolist()
    return [Subset(dataset, order[start:end]) for start, end in pairwise([0, *accumulate(counts)])]
