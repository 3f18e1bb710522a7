"""NumPy as the array module of the portable kernels. It is imported when one first runs."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import CPU
from penlight._dispatch.arrays import ARRAYS, DeviceArrays
from penlight._dispatch.spec import Array, ArrayModule


class _NumpyArrays(DeviceArrays):
    device = CPU

    @cached_property
    def xp(self) -> ArrayModule:
        import numpy

        return numpy

    def view(self, tensor: Tensor, access: str) -> Array:
        return self.xp.asarray(_C.export_memory(tensor, access))

    def borrow(self, array: Array) -> Tensor:
        return _C.borrow_memory(self.xp.asarray(array, order="C"))

    def running(self, uses_blas: bool) -> AbstractContextManager[Any]:
        quiet = self.xp.errstate(all="ignore")
        if not uses_blas:
            return quiet
        from penlight._backends.cpu.blas import on_one_thread

        return on_one_thread(quiet)


ARRAYS[CPU] = _NumpyArrays()
