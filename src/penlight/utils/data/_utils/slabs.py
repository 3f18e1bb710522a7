"""Shared memory that a worker builds batches in, lends to the loader, and uses again.

Both processes keep a slab mapped and neither keeps its handle. So once a few slabs are going round, a
batch costs no page fault and no copy, and a batch that the program keeps holds no file open.
"""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from penlight import _C, Tensor
from penlight._platform import at_fork, handles
from penlight._platform.shared_memory import map_shared

SMALLEST = 32 << 10  # less than this is copied through the socket
_MOST_SLABS = 8192  # a process may have only some 65,000 mappings
_IDLE_BATCHES = 16  # a slab that is not needed for this long is freed

_forks = 0
_leases: dict[int, weakref.ref[memoryview]] = {}


def _count_fork() -> None:
    global _forks
    _forks += 1


at_fork(before=_count_fork)


def _lease(memory: memoryview, nbytes: int, on_release: Callable[[bool], None]) -> Tensor:
    """A tensor of the first bytes. Once nothing uses them, `on_release` learns if they can be reused.

    They cannot after a fork, because the child may still be reading them. The call can come on any thread.
    """
    forks = _forks

    def release(lease: weakref.ref[memoryview]) -> None:
        del _leases[id(lease)]
        on_release(forks == _forks)

    view = memory[:nbytes]
    lease = weakref.ref(view, release)
    _leases[id(lease)] = lease
    return _C.borrow_memory(view)


@dataclass(eq=False)
class _Slab:
    number: int
    memory: memoryview
    address: int
    last_used: int = 0
    holders: int = 0  # the worker, the loader, or both
    is_lent: bool = False
    is_reusable: bool = True


class Lender:
    """A worker's slabs. `announce(number, nbytes, handle)` tells the loader of a new one."""

    def __init__(self, announce: Callable[[int, int, int], None]) -> None:
        self._announce = announce
        self._by_number: dict[int, _Slab] = {}
        self._by_address: dict[int, _Slab] = {}
        self._free: list[_Slab] = []  # the longest idle first
        self._released: deque[tuple[_Slab, bool]] = deque()
        self._dropped: list[int] = []
        self._made = self._batches = 0

    def take(self, nbytes: int) -> Tensor | None:
        """A tensor of bytes in a slab, or None if they are too few or no slab is to be had."""
        if nbytes < SMALLEST:
            return None
        self._sort_released()
        slab = next((each for each in reversed(self._free) if nbytes <= len(each.memory) <= 2 * nbytes), None)
        if slab is not None:
            self._free.remove(slab)
        elif (slab := self._make(nbytes)) is None:
            return None
        slab.holders = 1
        return _lease(slab.memory, nbytes, lambda reusable: self._released.append((slab, reusable)))

    def _make(self, nbytes: int) -> _Slab | None:
        if len(self._by_number) >= _MOST_SLABS:
            return None
        capacity = 1 << (nbytes - 1).bit_length()  # pages that nothing touches cost nothing
        try:
            handle = _C.new_shared_memory(capacity)
            try:
                memory = map_shared(handle, capacity)
                self._announce(self._made, capacity, handle)
            finally:
                handles.close(handle)
        except OSError:  # too many handles are open, or on their way
            return None
        used = _C.borrow_memory(memory[:nbytes])
        _C.populate(used)
        slab = _Slab(self._made, memory, used.data_ptr())
        self._by_number[slab.number] = self._by_address[slab.address] = slab
        self._made += 1
        return slab

    def lend(self, content: memoryview) -> tuple[int, int] | None:
        """The number and size of a slab with these bytes: the one that they lie in, or else a copy."""
        if len(content) < SMALLEST:
            return None
        values = _C.borrow_memory(content)
        slab = self._by_address.get(values.data_ptr())
        if slab is None or slab.is_lent:
            if (copy := self.take(len(content))) is None:
                return None
            memoryview(_C.export_memory(copy, "write"))[:] = content
            slab = self._by_address[copy.data_ptr()]
        slab.holders += 1
        slab.is_lent = True
        return slab.number, len(content)

    def give_back(self, number: int, reusable: bool) -> None:
        slab = self._by_number[number]
        slab.is_lent = False
        self._released.append((slab, reusable))

    def _sort_released(self) -> None:
        while self._released:
            slab, reusable = self._released.popleft()
            slab.holders -= 1
            slab.is_reusable &= reusable
            slab.last_used = self._batches
            if slab.holders == 0:
                self._free.append(slab) if slab.is_reusable else self._drop(slab)

    def _drop(self, slab: _Slab) -> None:
        del self._by_number[slab.number], self._by_address[slab.address]
        self._dropped.append(slab.number)

    def end_batch(self) -> list[int]:
        """Frees the slabs that have gone idle, and returns the numbers that the loader is to forget."""
        self._batches += 1
        self._sort_released()
        while self._free and self._free[0].last_used < self._batches - _IDLE_BATCHES:
            self._drop(self._free.pop(0))
        dropped, self._dropped = self._dropped, []
        return dropped


class Borrower:
    """The loader's side of one worker's slabs."""

    def __init__(self) -> None:
        self.mapped: dict[int, memoryview] = {}
        self._released: deque[tuple[int, bool]] = deque()

    def add(self, number: int, nbytes: int, handle: int) -> None:
        try:
            self.mapped[number] = map_shared(handle, nbytes)
        finally:
            handles.close(handle)

    def borrow(self, number: int, nbytes: int) -> Any:
        """A buffer over a slab, which goes back when the last tensor or array over the buffer is gone."""
        released = self._released
        values = _lease(self.mapped[number], nbytes, lambda reusable: released.append((number, reusable)))
        if len(_leases) > _MOST_SLABS:
            return bytearray(_C.export_memory(values, "read"))
        return _C.export_memory(values, "share")

    def released(self) -> list[tuple[int, bool]]:
        """The slabs to give back since the last call."""
        return [self._released.popleft() for _ in range(len(self._released))]
