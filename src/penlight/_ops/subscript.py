"""`tensor[index]`, read and written."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._ops.registry import composite, derivative, view
from penlight._ops.slices import spread
from penlight._tensor import Tensor
from penlight._types import Ints


@view()
def _basic_index(input: Tensor, index: Any) -> Tensor:
    return _C.basic_index(input, index)


@derivative(_basic_index, "input")
def _(grad: Tensor, input_shape: Ints, index: Any) -> Tensor:
    return spread(grad, input_shape, _basic_index, index)


@composite("")
def getitem(input: Tensor, index: Any) -> Tensor:
    """`input[index]`."""
    if _C.is_basic_index(index):
        return _basic_index(input, index)
    raise NotImplementedError("advanced indexing")


@composite("")
def setitem(input: Tensor, index: Any, value: Any) -> None:
    """`input[index] = value`."""
    if not _C.is_basic_index(index):
        raise NotImplementedError("advanced indexing")
    target = _basic_index(input, index)
    target.copy_(value) if isinstance(value, Tensor) else target.fill_(value)
