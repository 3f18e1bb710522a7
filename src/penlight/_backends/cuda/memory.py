"""Device memory. All work is queued on the default stream, so a freed block can be reused at once."""

from __future__ import annotations

from typing import Any

import cupy
import numpy

from penlight import _C
from penlight._backends import cuda
from penlight._core import dtypes
from penlight._core.defaults import OutOfMemoryError
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints

# cuBLAS and cuDNN choose kernels by alignment up to this, and so would give other bits for another offset.
ALIGNMENT = 16

pool = cupy.cuda.MemoryPool()
most_reserved = 0  # before the pool last shrank
address = _C.device_address


def allocate(size: int) -> Any:
    cuda.refuse_if_inherited()
    try:
        return pool.malloc(size)
    except cupy.cuda.memory.OutOfMemoryError:
        free, total = cupy.cuda.runtime.memGetInfo()
        raise OutOfMemoryError(
            f"CUDA out of memory: {size} bytes were asked for, while tensors hold {_C.device_memory()[0]} "
            f"and {free} of {total} are free; use a smaller batch or model"
        ) from None


def synchronize_gpu() -> None:
    cupy.cuda.runtime.deviceSynchronize()


def release_unused() -> None:
    global most_reserved
    most_reserved = max(most_reserved, pool.total_bytes())
    pool.free_all_blocks()


def empty(shape: Ints, kind: dtype) -> Tensor:
    return _C.empty(shape, None, kind, CUDA)


def workspace(size: int) -> Tensor:
    return empty((size,), dtypes.uint8)


def conforms(tensor: Tensor) -> bool:
    """Whether a kernel that is told no strides can use the tensor where it lies."""
    return tensor.is_contiguous() and not tensor._lazy and not address(tensor) % ALIGNMENT


def conformed(tensor: Tensor) -> Tensor:
    """The tensor if it conforms, and otherwise a copy that does."""
    if conforms(tensor):
        return tensor
    copy = empty(tensor.shape, tensor.dtype)
    _C.assign(copy, None, tensor)
    return copy


def call_with_memory(function: Any, arguments: tuple[Any, ...]) -> Any:
    """Calls `function` with an address in place of each tensor, which is first made to conform.

    It is the one way from a tensor to cuBLAS, cuDNN or a kernel without strides. Results are always new
    tensors, which conform as they are.
    """
    held = [conformed(value) if isinstance(value, Tensor) else value for value in arguments]
    return function(*[address(value) if isinstance(value, Tensor) else value for value in held])


def pinned_bytes(size: int) -> Tensor:
    """Host memory that the GPU can read directly."""
    return _C.borrow_memory(numpy.frombuffer(cupy.cuda.alloc_pinned_memory(max(size, 1)), "uint8", size))


def is_pinned(tensor: Tensor) -> bool:
    start = numpy.asarray(_C.export_memory(tensor.untyped_storage()._as_tensor(), "read")).ctypes.data
    return bool(cupy.cuda.runtime.pointerGetAttributes(start).type == cupy.cuda.runtime.memoryTypeHost)
