"""Tensors from Python data."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._dtypes import dtype
from penlight._ops.registry import composite
from penlight._tensor import Tensor


@composite("torch")
def tensor(data: Any, *, dtype: dtype | None = None, requires_grad: bool = False) -> Tensor:
    """A copy of `data`."""
    result = _C.from_numbers(data, dtype)
    if result is NotImplemented:
        import numpy

        source = _C.borrow_memory(numpy.array(data, order="C"))
        result = _C.copy_as(source, dtype or source.dtype, None, False)
    return result.requires_grad_(requires_grad)


@composite("torch")
def as_tensor(data: Any) -> Tensor:
    """`data` as a tensor."""
    return data if isinstance(data, Tensor) else tensor(data)


def construct(dtype: dtype, data: Any = ()) -> Tensor:
    return tensor(data, dtype=dtype)
