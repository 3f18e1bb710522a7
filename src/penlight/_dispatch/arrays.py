"""How tensors become the arrays of a portable kernel. Each back end brings its own kind."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from penlight import _C
from penlight._core.dtypes import HALVES, dtype, float32
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import device
from penlight._dispatch.spec import Array, ArrayModule


def widened_type(kind: dtype) -> dtype:
    return float32 if kind in HALVES else kind


class Arrays:
    """How tensors reach a portable kernel."""

    xp: ArrayModule

    def read(self, tensor: Tensor) -> Array:
        """The values, with a half type widened."""
        raise NotImplementedError

    def converted(self, value: Operand, kind: dtype) -> Array:
        """The same, after rounding to `kind`."""
        raise NotImplementedError

    def running(self, uses_blas: bool) -> AbstractContextManager[Any]:
        """The block in which a kernel runs."""
        raise NotImplementedError


class DeviceArrays(Arrays):
    """Arrays in one device's memory."""

    device: device

    def view(self, tensor: Tensor, access: str) -> Array:
        """Over the memory of a tensor that is on the device, to `read` or to `write`."""
        raise NotImplementedError

    def borrow(self, array: Array) -> Tensor:
        raise NotImplementedError

    def read(self, tensor: Tensor) -> Array:
        """Contiguous, because the order of summation follows the layout."""
        if (
            tensor.dtype in HALVES
            or tensor.device is not self.device
            or tensor._lazy
            or not tensor.is_contiguous()
        ):
            source, tensor = tensor, _C.empty(tensor.shape, None, widened_type(tensor.dtype), self.device)
            _C.assign(tensor, None, source)
        return self.view(tensor, "read")

    def converted(self, value: Operand, kind: dtype) -> Array:
        if not isinstance(value, Tensor):
            return self.read(_C.full((), value, kind, self.device))
        return self.read(value if value.dtype is kind else _C.copy_as(value, kind, None, self.device))


ARRAYS: dict[device, DeviceArrays] = {}
# What `write_at` does for a type of array other than NumPy's.
WRITERS: dict[type, Callable[[Array, Any, Array, str | None], None]] = {}


def write_at(xp: ArrayModule, array: Array, index: Any, values: Array, combine: str | None = None) -> None:
    """`array[index] = values`, or with `combine` a ufunc of both. Repeated indices are taken in order."""
    if writer := WRITERS.get(type(array)):
        writer(array, index, values, combine)
    elif combine:
        getattr(xp, combine).at(array, index, values)
    else:
        array[index] = values
