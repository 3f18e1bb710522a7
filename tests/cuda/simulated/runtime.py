"""`cupy.cuda`: the runtime, streams and events."""

import ctypes
import time
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import cupy
import numpy as np

from tests.cuda.simulated import kernels, memory

_pinned = weakref.WeakValueDictionary()


def _like(real, **members):
    """A namespace whose names the installed CuPy has too."""
    assert not (unknown := [name for name in members if not hasattr(real, name)]), unknown
    return SimpleNamespace(**members)


def _synchronize():
    if memory.faults:
        raise RuntimeError(memory.faults.pop())


def _memcpy(target, source, size, kind):
    if kind == cupy.cuda.runtime.memcpyHostToDevice:
        ctypes.memmove(memory.on_host(target), source, size)
    else:
        ctypes.memmove(target, memory.on_host(source), size)


def _pin(size):
    block = np.empty(size, np.uint8)
    _pinned[block.ctypes.data] = block
    return block


class _Stream(nullcontext):
    done = True


class _Event:
    done = True

    def __init__(self, block=False, disable_timing=False, interprocess=False):
        self.time = None

    def record(self, stream=None):
        self.time = time.perf_counter()

    synchronize = staticmethod(_synchronize)


_PROPERTIES = {
    **{"name": b"simulated", "major": 8, "minor": 0, "totalGlobalMem": memory.CAPACITY},
    **{"multiProcessorCount": 1, "warpSize": 32},
}
_CONSTANTS = ("memcpyHostToDevice", "memcpyDeviceToHost", "memoryTypeHost")

CUDA = _like(
    cupy.cuda,
    runtime=_like(
        cupy.cuda.runtime,
        **{name: getattr(cupy.cuda.runtime, name) for name in _CONSTANTS},
        getDeviceCount=lambda: 1,
        getDeviceProperties=lambda device: _PROPERTIES,
        deviceGetAttribute=lambda attribute, device: 1,
        runtimeGetVersion=lambda: 13000,
        deviceSynchronize=_synchronize,
        memGetInfo=lambda: (memory.CAPACITY, memory.CAPACITY),
        memcpy=_memcpy,
        pointerGetAttributes=lambda address: SimpleNamespace(
            type=cupy.cuda.runtime.memoryTypeHost if address in _pinned else 0
        ),
    ),
    compiler=_like(cupy.cuda.compiler, compile_using_nvrtc=kernels.compile_using_nvrtc),
    memory=_like(cupy.cuda.memory, OutOfMemoryError=cupy.cuda.memory.OutOfMemoryError),
    Module=kernels.Module,
    MemoryPool=memory.MemoryPool,
    UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner),
    MemoryPointer=lambda block, offset: SimpleNamespace(ptr=block.ptr + offset, mem=block),
    using_allocator=lambda allocator: nullcontext(),
    alloc_pinned_memory=_pin,
    Stream=_like(cupy.cuda.Stream, null=_Stream()),
    Event=_Event,
    get_elapsed_time=lambda start, end: 1000 * (end.time - start.time),
)
