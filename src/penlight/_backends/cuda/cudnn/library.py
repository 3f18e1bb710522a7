"""cuDNN's handle, and the descriptors of its fixed functions."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import penlight
from penlight import _dtypes
from penlight._backends.cuda.cudnn.interface import CONSTANTS, SIGNATURES
from penlight._backends.cuda.libraries import Library, permits_tf32, returned
from penlight._ops.rules import format_strides
from penlight._types import Ints, contiguous_format

cudnn = Library("cudnn", SIGNATURES, CONSTANTS)

DATA_TYPES = {
    _dtypes.float32: cudnn.DATA_FLOAT,
    _dtypes.float64: cudnn.DATA_DOUBLE,
    _dtypes.float16: cudnn.DATA_HALF,
    _dtypes.bfloat16: cudnn.DATA_BFLOAT16,
    _dtypes.int32: cudnn.DATA_INT32,
    _dtypes.bool: cudnn.DATA_BOOLEAN,
}
MOST_ELEMENTS = 2**31 - 1


@cache
def handle() -> int:
    return returned(cudnn.Create)


def version() -> int:
    major, minor, patch = (returned(cudnn.GetProperty, part, kind=ctypes.c_int) for part in range(3))
    return major * 10000 + minor * 100 + patch


def is_enabled() -> bool:
    return bool(penlight.backends.cudnn.enabled)


def allows_tf32(operation: str) -> bool:
    flags = penlight.backends.cudnn
    return permits_tf32(getattr(flags, operation), flags, otherwise=bool(flags.allow_tf32))


def compute_type(kind: _dtypes.dtype) -> int:
    return cudnn.DATA_DOUBLE if kind is _dtypes.float64 else cudnn.DATA_FLOAT


def ints(values: Sequence[int]) -> Any:
    return (ctypes.c_int * len(values))(*values)


class Descriptor:
    """Owns one of cuDNN's descriptors, and can be passed in its place."""

    def __init__(self, kind: str, *arguments: int) -> None:
        create, destroy = (
            f"Backend{verb}Descriptor" if kind == "Backend" else f"{verb}{kind}Descriptor"
            for verb in ("Create", "Destroy")
        )
        self.address = returned(getattr(cudnn, create), *arguments)
        self._as_parameter_, self._destroy = ctypes.c_void_p(self.address), getattr(cudnn, destroy)

    def __del__(self) -> None:
        if hasattr(self, "_destroy"):
            self._destroy(self.address)


@lru_cache(maxsize=1024)
def tensor_descriptor(shape: Ints, kind: _dtypes.dtype) -> Descriptor:
    """Of a contiguous tensor."""
    descriptor, strides = Descriptor("Tensor"), format_strides(shape, contiguous_format)
    cudnn.SetTensorNdDescriptor(descriptor, DATA_TYPES[kind], len(shape), ints(shape), ints(strides))
    return descriptor
