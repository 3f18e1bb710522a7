"""The checks that the ops which take a tensor of indices share."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.rules import check_fill
from penlight._dispatch.spec import Array, Spec

INDEX_TYPES = (dtypes.int64, dtypes.int32)


class OutOfRangeError(IndexError, RuntimeError):
    """For the ops where PyTorch raises one type or the other, depending on the shapes."""


def require_index_type(name: str, index: Tensor, error: type[Exception] = RuntimeError) -> None:
    if index.dtype not in INDEX_TYPES:
        raise error(f"{name}: indices must be int64 or int32, not {index.dtype}; convert them with long()")


def check_range(name: str, index: Array, size: int, error: type[Exception], *, wraps: bool = False) -> None:
    """For portable kernels. With `wraps`, a negative index counts from the end."""
    outside = (index < (-size if wraps else 0)) | (index >= size)
    if outside.any():
        raise error(f"{name}: index {index[outside].flat[0]} is out of range for a dimension of size {size}")


def require_storable(name: str, values: Operand, input: Tensor) -> None:
    """Raises unless `values` is a tensor of the input's dtype, or a number that fits it."""
    if not isinstance(values, Tensor):
        check_fill(values, input.dtype)
    elif values.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: values of {values.dtype} cannot go into a tensor of {input.dtype}; use to()"
        )


def broadcasts_to(shape: Ints, target: Ints) -> bool:
    return len(shape) <= len(target) and all(old in (1, new) for old, new in zip(shape[::-1], target[::-1]))


def like(input: Tensor) -> Spec:
    """A result with the input's shape, dtype and order of dimensions."""
    plain = _C.alias_as(input, Tensor).shape  # asking for the strides of a symbolic shape would fix it
    return Spec(input.shape, input.dtype, strides=_C.strides_like(plain, [input]))
