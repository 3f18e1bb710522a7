"""Device memory: host memory behind addresses that the processor refuses."""

import ctypes

import cupy
import numpy as np

TAG = 0x7FF5 << 48  # as a float64 it is a NaN that no arithmetic makes, so it is safe to look for in any word
CAPACITY = 2 << 30
_GUARD, _POISON = 512, 0xFF  # fresh memory reads as NaN

faults = []  # raised by the next synchronisation, as on a GPU


def is_tagged(word):
    return word >> 48 == TAG >> 48


def on_host(address):
    assert is_tagged(address), f"{address:#x} is no address on the device"
    return address - TAG


def view(address, dtype, shape, byte_strides=None, owner=None):
    dtype = np.dtype(dtype)
    if 0 in shape:
        return np.empty(shape, dtype)
    if byte_strides is None:
        byte_strides = [dtype.itemsize * int(np.prod(shape[at + 1 :])) for at in range(len(shape))]
    span = dtype.itemsize + sum((size - 1) * step for size, step in zip(shape, byte_strides))
    buffer = (ctypes.c_char * span).from_address(on_host(address))
    buffer.owner = owner
    return np.ndarray(shape, dtype, buffer, 0, byte_strides)


def read(address, kind, shape, strides=None):
    """In float64, from elements of the named type. The strides count elements."""
    if kind != "bfloat16":
        return _elements(address, kind, shape, strides).astype(np.float64)
    bits = _elements(address, "uint16", shape, strides).astype(np.uint32) << 16
    return bits.view(np.float32).astype(np.float64)


def write(address, kind, values, strides=None):
    if kind == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32)
        kind, values = "uint16", np.where(np.isnan(values), 0x7FC0, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    _elements(address, kind, values.shape, strides)[...] = values


def _elements(address, kind, shape, strides):
    assert address % 16 == 0, "the libraries were promised aligned memory"
    return view(address, kind, shape, strides and [step * np.dtype(kind).itemsize for step in strides])


class Block:
    def __init__(self, pool, size):
        self._pool, self._size = pool, size
        self._bytes = np.full(size + 3 * _GUARD, _POISON, np.uint8)
        self._start = _GUARD + -self._bytes.ctypes.data % _GUARD
        self.ptr = TAG + self._bytes.ctypes.data + self._start if size else 0
        pool.used += -(-size // 512) * 512

    def __del__(self):
        self._pool.used -= -(-self._size // 512) * 512
        guards = self._bytes[: self._start], self._bytes[self._start + self._size :]
        if any(guard.tobytes().strip(b"\xff") for guard in guards):
            faults.append(f"a write went outside a block of {self._size} bytes")


class MemoryPool:
    def __init__(self):
        self.used, self._reserved, self._limit = 0, 0, CAPACITY

    def malloc(self, size):
        if self.used + size > self._limit:
            raise cupy.cuda.memory.OutOfMemoryError(size, self.used, self._limit)
        block = Block(self, size)
        self._reserved = max(self._reserved, self.used)
        return block

    def total_bytes(self):
        return self._reserved

    def free_all_blocks(self):
        self._reserved = self.used

    def set_limit(self, size=None, fraction=None):
        self._limit = size or CAPACITY
