"""The vmaps that are running, by the numbers through which libraries map containers of their own."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from penlight import _C, Tensor
from penlight._dispatch import levels
from penlight._transforms.batch import Batch
from penlight._transforms.crossings import following_writes, join, settled, split

_numbers = itertools.count(1)


def _standing(tensor: Tensor) -> tuple[Any, ...]:
    """What a mapped form of the tensor depends on, other than its values."""
    geometry = tensor.shape, tensor.stride(), tensor.storage_offset()
    return tensor.untyped_storage(), geometry, tensor.requires_grad, tensor.grad_fn


class Run:
    """One vmap's level, and the tensors that have entered it.

    tensordict keeps mapped tensors under the level's number, for the next vmap. So a run whose tensors are
    still held, and still stand for their originals, is used again; with a new number its cache would grow.
    """

    def __init__(self, size: int, randomness: str) -> None:
        self.number, self.level = next(_numbers), Batch(size, randomness)
        self.wholes: list[Tensor] = []
        self.inputs: list[Tensor] = []
        self.lent: list[tuple[weakref.ref[Tensor], Tensor, tuple[Any, ...]]] = []

    def enter(self, tensor: Tensor, dim: int) -> Tensor:
        self.wholes.append(settled(tensor.movedim(dim, 0) if dim else tensor))
        self.inputs.append(join(self.level, self.wholes[-1]))
        return self.inputs[-1]

    def lend(self, tensor: Tensor, dim: int) -> Tensor:
        """`enter`, for a caller that may keep the result."""
        mapped = self.enter(tensor, dim)
        if not levels.parts_of(tensor):
            self.lent.append((weakref.ref(mapped, self._forget), tensor, _standing(tensor)))
        return mapped

    def _forget(self, _: object) -> None:
        self.lent = [each for each in self.lent if each[0]() is not None]

    def leave(self, value: Tensor, dim: int) -> Tensor:
        if not self.level.has(value):
            return value.expand(self.level.batch_size, *value.shape).movedim(0, dim)
        (whole,) = split(self.level, value)
        if whole.requires_grad and any(_C.same_storage(value, each) for each in self.inputs):
            _C.seal(whole)  # a write would change the argument and not its history
        return whole.movedim(0, dim) if dim else whole

    def following_writes(self) -> Any:
        return following_writes(self.level, [*self.wholes], [*self.inputs])

    def resume(self) -> None:
        self.level.born = _C.next_epoch()
        for held, *_ in self.lent:
            if (mapped := held()) is not None and mapped.grad_fn is not None:
                _C.seal(mapped)  # again, since an optimizer has written to the original

    def can_resume(self) -> bool:
        return not self.level.is_active and all(_standing(tensor) == then for _, tensor, then in self.lent)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.running: dict[int, Run] = {}
        self.held: dict[tuple[Any, ...], Run] = {}


_thread = _Thread()


@contextmanager
def new_run(size: int, randomness: str) -> Iterator[Run]:
    key = size, randomness, len(_thread.running), _C.is_grad_enabled()
    _thread.held = {each: run for each, run in _thread.held.items() if run.lent}
    run = _thread.held.pop(key, None)
    if run is None or not run.can_resume():
        run = Run(size, randomness)
    else:
        run.resume()
    _thread.running[run.number] = run
    try:
        with run.level:
            yield run
    finally:
        del _thread.running[run.number]
        run.wholes, run.inputs = [], []
        if run.lent:
            _thread.held[key] = run


def run_numbered(number: int) -> Run:
    if number not in _thread.running:
        raise RuntimeError(f"no vmap of level {number} is running")
    return _thread.running[number]


def _add_batch_dim(tensor: Tensor, batch_dim: int, level: int) -> Tensor:
    """The tensor that stands for each slice along `batch_dim`."""
    return run_numbered(level).lend(tensor, batch_dim)


def _remove_batch_dim(tensor: Tensor, level: int, batch_size: int, out_dim: int) -> Tensor:
    """The slices, stacked along `out_dim`."""
    return run_numbered(level).leave(tensor, out_dim)


def is_batchedtensor(tensor: Tensor) -> bool:
    """Whether the tensor stands for the slices of a vmap."""
    return any(level.is_batch for level in levels.levels_among([tensor]))


def is_functorch_wrapped_tensor(tensor: Tensor) -> bool:
    """Whether the tensor has no memory of its own, since it is mapped or has a tangent."""
    return levels.parts_of(tensor) is not None


def is_legacy_batchedtensor(tensor: Tensor) -> bool:
    """Never: there is one vmap."""
    return False


def get_unwrapped(tensor: Tensor) -> Tensor:
    """The values under the tensor's outermost level, with a vmap's slices along the first dimension."""
    if (parts := levels.parts_of(tensor)) is None:
        raise RuntimeError("this tensor is under no transform")
    return parts.level.split(tensor)[0]


def _are_functorch_transforms_active() -> bool:
    """Whether a vmap is running. The other transforms put no limits on what code may do."""
    return bool(levels.thread.batches)
