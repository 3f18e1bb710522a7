"""What vmap's and forward mode's levels share: taking a tensor apart, and putting it together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch import levels
from penlight._dispatch.levels import Parts, levels_in, parts_of
from penlight._dispatch.registry import Op


class Level:
    """One run of a transform. Levels commute, so any can come off a tensor first. Nothing here records."""

    is_batch = False

    def __init__(self) -> None:
        levels.have_been_used = True
        self.born: int = _C.next_epoch()
        self.is_open = False
        self.passes = 0  # the backward passes that have come back into it

    def __enter__(self) -> Self:
        self.is_open = True
        return self

    def __exit__(self, *exception: object) -> None:
        self.is_open = False

    @property
    def is_active(self) -> bool:
        return self.is_open or self.passes > 0

    def has(self, value: Any) -> bool:
        parts = parts_of(value)
        return parts is not None and (parts.level is self or self in levels_in(parts))

    def split(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """The tensor's parts. One that is not under this level is the same in each slice, or a constant."""
        parts = parts_of(tensor)
        if parts is not None and parts.level is self:
            return self.uncovered(tensor, parts)
        if self not in levels_in(parts):
            return self.lifted(tensor)
        upper = parts.level
        columns = zip(*map(self.split, upper.split(tensor)))
        if self.is_batch and upper.is_batch:
            return tuple(upper.join(_C.transpose(both, 0, 1)) for (both,) in columns)
        return tuple(upper.join(*column) for column in columns)

    def join(self, *parts: Tensor) -> Tensor:
        """Undoes `split`."""
        raise NotImplementedError

    def uncovered(self, tensor: Tensor, parts: Parts) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def lifted(self, tensor: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def collapsed(self, parts: Sequence[Tensor]) -> Tensor:
        """The transpose of `lifted`, which a gradient takes on its way out of the level."""
        raise NotImplementedError

    def promote(self, target: Tensor) -> None:
        """Brings a plain storage under the level, for a write."""
        raise NotImplementedError

    def run(self, op: Op, args: tuple[Any, ...]) -> Any:
        """A primitive's result."""
        raise NotImplementedError


def is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def tensors_in(args: Sequence[Any]) -> list[Tensor]:
    items = (item for value in args for item in (value if type(value) is tuple else (value,)))
    return [item for item in items if isinstance(item, Tensor)]
