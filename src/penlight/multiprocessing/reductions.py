"""How `multiprocessing` pickles tensors: their storages move to shared memory, and only a handle is sent."""

from __future__ import annotations

import sys
from multiprocessing.connection import _ConnectionBase
from multiprocessing.context import get_spawning_popen
from multiprocessing.reduction import ForkingPickler
from multiprocessing.util import Finalize
from typing import Any

from penlight import _C, _utils
from penlight._core.absent_types import narrow_dtype
from penlight._core.dtypes import dtype
from penlight._core.storage import UntypedStorage
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._platform import handles as _handles
from penlight._platform import shared_memory as _shared_memory
from penlight._platform.shared_memory import Segment


def rebuild_tensor(
    cls: type,
    storage: UntypedStorage,
    layout: tuple[dtype, int, Ints, Ints, int],
    requires_grad: bool,
    state: Any,
) -> Tensor:
    tensor = _utils._over(storage, *layout)
    if cls is not Tensor or requires_grad or tensor._lazy:
        tensor = Tensor._make_subclass(cls, tensor, requires_grad)
    return _utils.set_attributes(tensor, state)


def reduce_tensor(tensor: Tensor, values: Tensor | None = None) -> tuple[Any, ...]:
    """The tensor as a storage and what else there is to it. `values` stands in for its own."""
    plain = _C.alias_as(tensor, Tensor) if values is None else values
    with _C.DisableTorchFunctionSubclass():
        requires_grad, is_leaf = tensor.requires_grad, tensor.is_leaf
    if requires_grad and not is_leaf:
        raise RuntimeError("gradients cannot follow a tensor with history to another process; send detach()")
    if isinstance(tensor.dtype, narrow_dtype):  # its bits are in a storage, which shares itself
        return _utils.reduce_tensor(tensor)
    storage = plain.untyped_storage()
    layout = (plain.dtype, plain.storage_offset(), tuple(plain.size()), plain.stride(), plain._lazy)
    _C.tensor_over(storage, *layout[:4])  # raises if the storage has shrunk
    return rebuild_tensor, (type(tensor), storage, layout, requires_grad, _utils._attributes(tensor))


def reduce_storage(storage: UntypedStorage) -> Any:
    if storage.device.type == "meta":
        return storage.__reduce__()
    if storage.is_cuda:
        raise RuntimeError("penlight cannot share the GPU's memory with another process; send tensor.cpu()")
    region = _shared_memory.share(storage)
    return Segment.storage_at, (region.segment, region.offset, storage.nbytes())


def _claim_segment(receipt: tuple[Any, ...], key: bytes, nbytes: int) -> Segment:
    return _shared_memory.adopt(_shared_memory.found(_handles.claim(*receipt)), nbytes, key)


def _outgoing_pipe() -> tuple[int | None, bool]:
    """The one-way pipe that `multiprocessing` will write its present pickle to, and whether it is a queue's.

    A pickler is not told where its bytes go, but the function that called it knows.
    """
    frame = sys._getframe()
    while frame.f_back and frame.f_code is not ForkingPickler.dumps.__code__:
        frame = frame.f_back
    caller = frame.f_back
    if caller is None or not caller.f_globals.get("__name__", "").startswith("multiprocessing."):
        return None, False
    # The thread that feeds a Queue has a method of the connection. A SimpleQueue or a connection is `self`.
    sender = getattr(caller.f_locals.get("send_bytes"), "__self__", caller.f_locals.get("self"))
    end = getattr(sender, "_writer", sender)
    if not isinstance(end, _ConnectionBase) or end.closed or end.readable:
        return None, False
    return end.fileno(), end is not caller.f_locals.get("self")


def _withdraw(*receipt: Any) -> None:
    if (unclaimed := _handles.claim(*receipt)) is not None:
        _handles.close(unclaimed)


def reduce_segment(segment: Segment) -> tuple[Any, ...]:
    with segment.opened() as handle:
        receipt = _handles.deposit(segment.key, handle, *_outgoing_pipe())
    # A child may never start, or end before it reads its arguments.
    if (child := get_spawning_popen()) is not None:
        Finalize(child, _withdraw, receipt)
    return _claim_segment, (receipt, segment.key, len(segment.memory))


def reduce_shared(value: Any) -> Any:
    """Reduces a tensor of any class, or a storage, for a pickler that may be older than this module."""
    return reduce_tensor(value) if isinstance(value, Tensor) else reduce_storage(value)


def init_reductions() -> None:
    """Tells ForkingPickler about tensors, for programs that use it directly."""
    for kind in (Tensor, UntypedStorage):
        ForkingPickler.register(kind, reduce_shared)


init_reductions()
