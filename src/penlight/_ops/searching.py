"""Ops that find where values are."""

from __future__ import annotations

from typing import Any

from penlight import _dtypes
from penlight._backends.portable import Array, ArrayModule, Spec
from penlight._ops.registry import composite, primitive
from penlight._tensor import Tensor


@primitive(lambda input: Spec(None, _dtypes.int64))
def argwhere(xp: ArrayModule, input: Array) -> Array:
    """The indices of the elements that are not zero, a row for each."""
    return xp.argwhere(input)


@composite()
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Any:
    """The indices of the elements that are not zero: a row for each, or a vector for each dimension."""
    return argwhere(input if input.ndim else input.view(1)).unbind(1) if as_tuple else argwhere(input)
