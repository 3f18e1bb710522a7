"""cuDNN's handle, and the descriptors of its fixed functions."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

from penlight._backends.cuda.cudnn.interface import CONSTANTS, SIGNATURES
from penlight._backends.cuda.libraries import Library, permits_tf32, returned
from penlight._core import dtypes
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.rules import format_strides
from penlight._names import upcalls

cudnn = Library("cudnn", SIGNATURES, CONSTANTS)

DATA_TYPES = {
    dtypes.float32: cudnn.DATA_FLOAT,
    dtypes.float64: cudnn.DATA_DOUBLE,
    dtypes.float16: cudnn.DATA_HALF,
    dtypes.bfloat16: cudnn.DATA_BFLOAT16,
    dtypes.int32: cudnn.DATA_INT32,
    dtypes.bool: cudnn.DATA_BOOLEAN,
}
MOST_ELEMENTS = 2**31 - 1


@cache
def handle() -> int:
    return returned(cudnn.Create)


def version() -> int:
    major, minor, patch = (returned(cudnn.GetProperty, part, kind=ctypes.c_int) for part in range(3))
    return major * 10000 + minor * 100 + patch


def is_enabled() -> bool:
    return bool(upcalls.backends.cudnn.enabled)


def allows_tf32(operation: str) -> bool:
    flags = upcalls.backends.cudnn
    return permits_tf32(getattr(flags, operation), flags, otherwise=bool(flags.allow_tf32))


def compute_type(kind: dtypes.dtype) -> int:
    return cudnn.DATA_DOUBLE if kind is dtypes.float64 else cudnn.DATA_FLOAT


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
def tensor_descriptor(shape: Ints, kind: dtypes.dtype) -> Descriptor:
    """Of a contiguous tensor."""
    descriptor, strides = Descriptor("Tensor"), format_strides(shape, contiguous_format)
    cudnn.SetTensorNdDescriptor(descriptor, DATA_TYPES[kind], len(shape), ints(shape), ints(strides))
    return descriptor
