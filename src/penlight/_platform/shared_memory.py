"""Anonymous shared memory. It has no name to leave behind, and the size of /dev/shm does not limit it.

A segment is one mapping. A shared storage lies in a region of one, and has that as `_source`.
"""

from __future__ import annotations

import _thread
import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from penlight import _C
from penlight._names import upcalls
from penlight._platform import at_fork, handles

if TYPE_CHECKING:
    from penlight._core.storage import UntypedStorage

# Storages of like size are packed into one segment, which then costs one handle and one mapping. It is
# freed with the last of them, so large ones are packed only when handles or mappings run short.
_LARGEST_PACKED = 32 << 10
_MOST_UNPACKED = 4096
_SMALLEST_SLOT = 64
_SLOTS = 64
_LARGEST_PACK = 1 << 30
_SECONDS_FOR_KERNELS = 1.0

FIRST_PID = os.getpid()  # a fork inherits it
LENT = object()  # the `_source` of a batch in memory that a DataLoader's worker will use again

# Queues pickle on threads of their own. A fork waits for them, so that no child inherits half of their work.
LOCK = _thread.RLock()

_segments: WeakValueDictionary[bytes, Segment] = WeakValueDictionary()
_regions: WeakValueDictionary[tuple[bytes, int], Region] = WeakValueDictionary()
_packs: WeakValueDictionary[int, Segment] = WeakValueDictionary()  # those with room, by the size of a slot
_small_packs: dict[int, Segment] = {}  # kept for the next storage, although the earlier ones may be gone


def _after_fork_in_child() -> None:
    _packs.clear()  # the parent goes on filling them
    _small_packs.clear()
    LOCK.release()


at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=_after_fork_in_child)


def map_shared(handle: int, nbytes: int) -> memoryview:
    """The first bytes of shared memory, in a view that does not depend on the handle."""
    return memoryview(_C.export_memory(_C.map_shared_memory(handle, nbytes), "share"))


def found(handle: int | None) -> int:
    """A handle that another process was holding."""
    if handle is None:
        raise RuntimeError(
            "a tensor's shared memory is gone: it was received already, its queue was closed, its program has"
            " ended, or it was sent from another machine;"
            " use pickle.dumps() or save() to send the values themselves"
        )
    return handle


def mark(storage: UntypedStorage, source: object) -> UntypedStorage:
    """Sets the `_source` of a storage that stays where it is."""
    _C.move_storage(storage, storage._as_tensor(), source)
    return storage


class Segment:
    """Shared bytes, mapped once in this process. Every process knows them by the same random `key`."""

    handle: int | None = None
    reopen: Callable[[], int | None] | None = None  # gives a new handle, where none was kept
    filename: str | None = None  # only for a file that a user mapped

    def __init__(self, handle: int, nbytes: int, key: bytes | None = None) -> None:
        self.memory, self.key, self.filled = map_shared(handle, nbytes), key or os.urandom(16), 0
        _segments[self.key] = self

    def __del__(self, close: Any = handles.close) -> None:  # at exit the module's names may be gone
        if self.handle is not None:
            close(self.handle)

    def __reduce__(self) -> tuple[Any, ...]:
        return upcalls.reduce_segment(self)

    @contextlib.contextmanager
    def opened(self) -> Iterator[int]:
        """A handle to pass the segment on with."""
        if self.handle is not None:
            yield self.handle
        else:
            assert self.reopen is not None
            with open(found(self.reopen()), "r+b", 0) as file:
                yield file.fileno()

    def storage_at(self, offset: int, nbytes: int) -> UntypedStorage:
        """The one storage that this process has for a region."""
        with LOCK:
            region = _regions.get((self.key, offset))
            storage = _C.strong_storage(region.storage) if region else None
            if storage is None:
                storage = _C.borrow_memory(self.memory[offset : offset + nbytes]).untyped_storage()
                mark(storage, Region(self, offset, storage))
            return storage


class Region:
    """Where a shared storage lies."""

    def __init__(self, segment: Segment, offset: int, storage: UntypedStorage) -> None:
        self.segment, self.offset, self.storage = segment, offset, _C.weak_storage(storage)
        _regions[segment.key, offset] = self


def known_segment(key: bytes) -> Segment:
    """A segment that this process has adopted and still uses."""
    return _segments[key]


def _reopener(handle: int, key: bytes, path: str | None) -> Callable[[], int | None] | None:
    """A way back to an open file that needs no handle meanwhile."""
    if path is None:
        return handles.park(key, handle)
    path, status = os.path.abspath(path), os.fstat(handle)

    def reopen() -> int:
        if not os.path.samestat(os.stat(path), status):
            raise RuntimeError(
                f"cannot send a tensor that maps {path!r}, since another file has that name now"
            )
        return os.open(path, os.O_RDWR)

    return reopen


def adopt(
    handle: int, nbytes: int, key: bytes | None = None, keep: bool = True, path: str | None = None
) -> Segment:
    """The segment of a handle. It takes the handle, and closes that at once if few are left."""
    try:
        with LOCK:
            if segment := _segments.get(key or b""):
                return segment
            segment = Segment(handle, nbytes, key)
            segment.filename = path
            if not keep or handles.share_of_limit(handle) >= 0.75:
                with contextlib.suppress(OSError, RuntimeError):  # then it stays open
                    segment.reopen = _reopener(handle, segment.key, path)
            if segment.reopen is None:
                segment.handle, handle = handle, -1
            return segment
    finally:
        if handle >= 0:
            handles.close(handle)


def _new_pack(slot: int) -> Segment:
    handle = _C.new_shared_memory(nbytes := slot)
    if slot <= _LARGEST_PACKED or handles.share_of_limit(handle) >= 0.5 or len(_segments) >= _MOST_UNPACKED:
        handles.close(handle)  # its size cannot change everywhere
        nbytes = max(min(slot * _SLOTS, _LARGEST_PACK), slot)  # pages that nothing touches cost nothing
        handle = _C.new_shared_memory(nbytes)
    try:
        segment = Segment(handle, nbytes)
    except BaseException:
        handles.close(handle)
        raise
    segment.handle = handle
    return segment


def _reserve(nbytes: int) -> tuple[Segment, int]:
    slot = max(1 << (nbytes - 1).bit_length(), _SMALLEST_SLOT)
    segment = _packs.get(slot)
    if segment is None or segment.filled == len(segment.memory):
        segment = _packs[slot] = _new_pack(slot)
        if slot <= _LARGEST_PACKED:
            _small_packs[slot] = segment
    segment.filled += slot
    return segment, segment.filled - slot


def region_of(storage: UntypedStorage) -> Region | None:
    """Where the storage lies, if it is shared."""
    return storage._source if isinstance(storage._source, Region) else None


def share(storage: UntypedStorage) -> Region:
    """Moves the storage to a region, unless it lies in one."""
    with LOCK:
        if region := region_of(storage):
            return region
        segment, offset = _reserve(storage._bytes)
        home = _C.borrow_memory(segment.memory[offset : offset + storage._bytes])
        if storage._bytes > _LARGEST_PACKED:
            _C.populate(home)
        region = Region(segment, offset, storage)
        deadline = time.monotonic() + _SECONDS_FOR_KERNELS
        while _C.storage_is_busy(storage) and time.monotonic() < deadline:
            time.sleep(0.001)  # a write that is under way would land in the memory left behind
        _C.move_storage(storage, home, region)
        return region


def reduce_if_sent(value: object) -> Any:
    """For a `__reduce__` method: how to share `value`, if it is `multiprocessing` that pickles it.

    The pickler is native, so the frame above the method is its caller's. Asking here spares `import penlight`
    both an import of `multiprocessing` and a hook that waits for one.
    """
    caller = sys._getframe(1).f_back
    if caller is None or caller.f_globals.get("__name__") != "multiprocessing.reduction":
        return None
    with LOCK:
        return upcalls.reduce_shared(value)
