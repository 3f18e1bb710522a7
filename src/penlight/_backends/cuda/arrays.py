"""CuPy as the array module of the portable kernels, with what it lacks of NumPy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import cupy
import cupyx
import numpy

from penlight import _C
from penlight._backends.cuda import indexing, memory
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.arrays import ARRAYS, WRITERS, DeviceArrays
from penlight._dispatch.spec import Array


class _Extended:
    """A module or function, with some attributes added or replaced."""

    def __init__(self, original: Any, **changes: Any) -> None:
        self._original = original
        vars(self).update(changes)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._original, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._original(*args, **kwargs)


def _with_scan(function: Any) -> _Extended:
    def accumulate(array: Array, axis: int) -> Array:
        """Each round doubles the number of terms that a total covers."""
        totals, reach = cupy.moveaxis(array, axis, 0).copy(), 1
        while reach < len(totals):
            totals[reach:] = function(totals[:-reach], totals[reach:])
            reach *= 2
        return cupy.moveaxis(totals, 0, axis)

    return _Extended(function, accumulate=accumulate)


def _vectorize(function: Callable[[float], float], otypes: Any) -> Callable[[Array], Array]:
    return lambda array: cupy.asarray(numpy.vectorize(function, otypes=otypes)(array.get()))


class _CupyArrays(DeviceArrays):
    device = CUDA
    xp = _Extended(
        cupy,
        maximum=_with_scan(cupy.maximum),
        minimum=_with_scan(cupy.minimum),
        logaddexp=_with_scan(cupy.logaddexp),
        vectorize=_vectorize,
        linalg=_Extended(cupy.linalg, LinAlgError=numpy.linalg.LinAlgError),
    )

    def view(self, tensor: Tensor, access: str) -> Array:
        storage = tensor.untyped_storage()
        block = cupy.cuda.UnownedMemory(memory.address(tensor), storage.nbytes(), storage, 0)
        kind, strides = str(tensor.dtype).removeprefix("torch."), tensor.stride()
        steps = None if tensor.is_contiguous() else tuple(step * tensor.itemsize for step in strides)
        return cupy.ndarray(tuple(tensor.shape), kind, cupy.cuda.MemoryPointer(block, 0), steps)

    def borrow(self, array: Array) -> Tensor:
        array = cupy.asarray(array, order="C")
        return _C.borrow_device_memory(array.data.ptr, array.shape, getattr(dtypes, array.dtype.name), array)

    @contextmanager
    def running(self, uses_blas: bool) -> Iterator[None]:
        with (
            cupy.cuda.Stream.null,
            cupy.cuda.using_allocator(memory.allocate),
            cupyx.errstate(linalg="raise"),
        ):
            yield


_ARRAYS = ARRAYS[CUDA] = _CupyArrays()


def _write_in_order(array: Array, index: Any, values: Array, combine: str | None) -> None:
    """CuPy's own scatters race where indices repeat."""
    places = cupy.zeros((), "int64")
    for size, step in zip(array.shape, array.strides):
        places = places[..., None] + cupy.arange(size) * (step // array.itemsize)
    places = places[index]
    if places.size:
        values = cupy.broadcast_to(cupy.asarray(values).astype(array.dtype, copy=False), places.shape)
        indexing.write_rows(array.data.ptr, _ARRAYS.borrow(places), _ARRAYS.borrow(values), combine)


WRITERS[cupy.ndarray] = _write_in_order
