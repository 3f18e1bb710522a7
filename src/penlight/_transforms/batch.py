"""vmap's level: a tensor stands for every slice of one that has a further, first dimension."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from penlight import _C
from penlight._core.dtypes import uint8
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import Parts, SlicesDiffer, thread
from penlight._dispatch.registry import Op
from penlight._ops.shape.joins import stack
from penlight._transforms.batching_rules import rule_of
from penlight._transforms.level import Level

_WIDEST_ELEMENT = 16


class Batch(Level):
    is_batch = True

    def __init__(self, size: int, randomness: str) -> None:
        super().__init__()
        self.batch_size, self.randomness = size, randomness
        self.is_looping, self.draws = False, 0

    def __enter__(self) -> Self:
        thread.batches += (self,)
        return super().__enter__()

    def __exit__(self, *exception: object) -> None:
        thread.batches = thread.batches[:-1]
        super().__exit__()

    def whole(self, tensor: Tensor) -> Tensor:
        return self.split(tensor)[0]

    def join(self, *parts: Tensor) -> Tensor:
        whole = _C.detach(parts[0])
        return _C.cover(whole, Parts(self, (whole,), whole.stride(0) * whole.element_size()), True)

    def uncovered(self, tensor: Tensor, parts: Parts) -> tuple[Tensor, ...]:
        return (_C.uncover(tensor, parts.holders[0], parts.shift, self.batch_size),)

    def lifted(self, tensor: Tensor) -> tuple[Tensor, ...]:
        return (_C.uncover(tensor, tensor, 0, self.batch_size),)

    def collapsed(self, parts: Sequence[Tensor]) -> Tensor:
        return parts[0].sum(0)

    def promote(self, target: Tensor) -> None:
        if _C.epoch_of(target) < self.born:
            raise RuntimeError(
                "vmap: each slice would write its own values to one tensor that is not mapped; "
                "map over that tensor too, or make it inside the function"
            )
        size = target.untyped_storage().nbytes()
        whole = _C.empty((self.batch_size, size + -size % _WIDEST_ELEMENT), None, uint8, target.device)
        former = _C.detach(target)
        _C.promote(target, former, Parts(self, (whole,), whole.shape[1]), True)
        whole[:, :size].copy_(former)

    def run(self, op: Op, args: tuple[Any, ...]) -> Any:
        found = rule_of(op)(self, op, *args)
        if found is NotImplemented:
            return self.loop(lambda *row: _C.evaluate(op, row), args, op.__name__)
        return map_leaves(Tensor, self._fresh, found)

    def _fresh(self, whole: Tensor) -> Tensor:
        """Each slice is dense, as an op's result is."""
        is_sliced = whole._is_dense() and whole.stride(0) * self.batch_size == whole.numel()
        return self.join(whole if is_sliced else whole.contiguous())

    def loop(self, function: Callable[..., Any], args: Sequence[Any], name: str) -> Any:
        """Calls the function on each slice. An empty batch gets one call, for the results' shapes."""

        def slice_of(at: int, tensor: Tensor) -> Tensor:
            if not self.has(tensor):
                return tensor
            return self.whole(tensor)[at] if self.batch_size else self.whole(tensor).new_zeros(tensor.shape)

        was_looping, self.is_looping = self.is_looping, True
        try:
            rows = [
                function(*map_leaves(Tensor, partial(slice_of, at), tuple(args)))
                for at in range(self.batch_size or 1)
            ]
        finally:
            self.is_looping = was_looping
        return self._gathered(rows, name)

    def _gathered(self, rows: Sequence[Any], name: str) -> Any:
        first = rows[0]
        if isinstance(first, Tensor) and all(row.shape == first.shape for row in rows):
            return self.join(stack(rows)[: self.batch_size])
        if isinstance(first, tuple) and all(len(row) == len(first) for row in rows):
            return getattr(first, "_make", tuple)([self._gathered(column, name) for column in zip(*rows)])
        if isinstance(first, Tensor | tuple) or any(row != first for row in rows):
            raise SlicesDiffer(f"vmap: the slices' results of {name} differ in size, or are not tensors")
        return first
