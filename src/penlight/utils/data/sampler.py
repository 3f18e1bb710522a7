"""Orders in which to read a dataset. Each draws the random numbers that PyTorch's draws, at the same time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import penlight
from penlight import Generator
from penlight._core.value_types import DeviceLike

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T_co = TypeVar("_T_co", covariant=True)
_DRAWS_AT_ONCE = 32


def device_of(generator: Generator | None) -> DeviceLike:
    """Where to draw. The default device plays no part."""
    return "cpu" if generator is None else generator.device


def draw_seed(generator: Generator | None) -> int:
    seed = penlight.empty((), dtype=penlight.int64, device=device_of(generator))
    return seed.random_(generator=generator).item()


def _check_count(name: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be an int of 1 or more, but got {value!r}")


def _check_flag(name: str, value: object, error: type[Exception] = ValueError) -> None:
    if not isinstance(value, bool):
        raise error(f"{name} must be True or False, but got {value!r}")


class Sampler(Generic[_T_co]):
    """An order of a dataset's keys. A subclass defines `__iter__`, and `__len__` if it can."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} has to define __iter__")


class SequentialSampler(Sampler[int]):
    """0, 1, 2 and so on."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))


class RandomSampler(Sampler[int]):
    """`num_samples` indices from one shuffle after another, or with `replacement`, from independent draws."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        _check_flag("replacement", replacement, TypeError)
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        _check_count("num_samples, which is the dataset's length unless given,", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        if size == 0:
            raise ValueError("RandomSampler cannot draw from an empty dataset")
        source = self.generator or Generator().manual_seed(draw_seed(None))
        step = _DRAWS_AT_ONCE if self.replacement else size
        for left in range(self.num_samples, -1, -step):
            if self.replacement:
                drawn = penlight.randint(size, (min(left, step),), generator=source, device=source.device)
            elif left or self.generator:  # a shuffle that is not used still advances the caller's generator
                drawn = penlight.randperm(size, generator=source, device=source.device)[:left]
            else:
                return
            yield from drawn.tolist()


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        order = penlight.randperm(
            len(self.indices), generator=self.generator, device=device_of(self.generator)
        )
        yield from map(self.indices.__getitem__, order.tolist())


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        _check_count("num_samples", num_samples)
        _check_flag("replacement", replacement)
        self.weights = penlight.as_tensor(weights, dtype=penlight.float64, device="cpu")
        if self.weights.ndim != 1:
            raise ValueError(f"weights must be a vector, but has the shape {tuple(self.weights.shape)}")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        weights = self.weights.to(device_of(self.generator))
        drawn = weights.multinomial(self.num_samples, self.replacement, generator=self.generator)
        yield from drawn.tolist()


class BatchSampler(Sampler[list[int]]):
    """Another sampler's keys in lists of `batch_size`. With `drop_last`, a shorter last list is left out."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        _check_count("batch_size", batch_size)
        _check_flag("drop_last", drop_last)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __len__(self) -> int:
        return count_batches(len(self.sampler), self.batch_size, self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        keys = iter(self.sampler)
        fewest = self.batch_size if self.drop_last else 1
        while len(batch := list(islice(keys, self.batch_size))) >= fewest:
            yield batch


def count_batches(samples: int, batch_size: int, drop_last: bool) -> int:
    whole, rest = divmod(samples, batch_size)
    return whole + bool(rest and not drop_last)
