"""The levels of vmap and forward mode, as the layers under them see them.

A level is a kind of number: one value for each slice of a batch, or a value with a tangent. It belongs to a
storage, which then has `Parts` in place of memory. So views, aliases and autograd need know nothing of it.
`_transforms/` has the levels themselves.
"""

from __future__ import annotations

import _thread
from collections.abc import Iterable
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor

parts_of = _C.parts_of
have_been_used = False


class SlicesDiffer(RuntimeError):
    """Something needs one value where each slice of a vmap has its own."""


class Parts:
    """Where a storage's values are: in the storages of `holders`, with `shift` bytes between parts."""

    __slots__ = ("holders", "level", "shift")

    def __init__(self, level: Any, holders: tuple[Tensor, ...], shift: int) -> None:
        self.level, self.holders, self.shift = level, holders, shift


class _Thread(_thread._local):
    batches: tuple[Any, ...] = ()  # the vmaps that are running, outermost first
    library_depth = 0  # above 0, a value that all slices share can be read
    reopened: frozenset[Any] = frozenset()  # the levels that the backward pass has gone back into
    inherited: frozenset[Any] = frozenset()  # of those, the ones that an enclosing pass went into
    live: frozenset[Any] = frozenset()  # the levels that it was started under


thread = _Thread()


def levels_in(parts: Parts | None) -> frozenset[Any]:
    if parts is None:
        return frozenset()
    return frozenset([parts.level]).union(*(levels_in(parts_of(holder)) for holder in parts.holders))


def levels_among(values: Iterable[Any]) -> frozenset[Any]:
    return frozenset().union(*(levels_in(parts_of(value)) for value in values))


def will_differentiate(tensor: Tensor) -> bool:
    """Whether a gradient or a tangent can follow from an op on this tensor."""
    if tensor.requires_grad and _C.is_grad_enabled():
        return True
    return any(level.is_active and not level.is_batch for level in levels_in(parts_of(tensor)))


def without_history(tensor: Tensor) -> Tensor:
    """As `detach()`, but it keeps tangents."""
    return _C.detach(tensor) if parts_of(tensor) else tensor.detach()


def without_tangents(tensor: Tensor) -> Tensor:
    for level in levels_in(parts_of(tensor)):
        tensor = tensor if level.is_batch else level.split(tensor)[0]
    return _C.detach(tensor)


def all_slices(tensor: Tensor) -> Tensor:
    """The values to read, with a first dimension for each vmap. A check of them holds for the whole batch."""
    while parts := parts_of(tensor):
        tensor = parts.level.split(tensor)[0]
    return tensor
