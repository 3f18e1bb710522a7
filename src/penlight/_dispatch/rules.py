"""Pieces that the shape and dtype rules of many ops share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from penlight import _C
from penlight._core import dtypes, value_types
from penlight._core.dtypes import HALVES, dtype, kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, memory_format
from penlight._dispatch.spec import Spec

wrap_dim: Callable[[int, int], int] = _C.wrap_dim

_LARGEST = {
    dtypes.float16: 65504.0,
    dtypes.bfloat16: 2.0**128 - 2.0**120,
    dtypes.float32: 2.0**128 - 2.0**104,
}


def wrap_dims(dims: int | Ints, rank: int) -> tuple[int, ...]:
    """The dimensions counted from the front. None may come twice."""
    wrapped = tuple(wrap_dim(dim, rank) for dim in ((dims,) if isinstance(dims, int) else dims))
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"{dims} names a dimension more than once")
    return wrapped


def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of type `from_` may be written to a tensor of type `to`."""
    order = ("bool", "int", "float", "complex")
    return order.index(kind_of(from_)) <= order.index(kind_of(to))


def require_kind(name: str, type: dtype, kinds: str, error: type[Exception] = NotImplementedError) -> None:
    """Raises unless `type` is of one of `kinds`. NotImplementedError is a RuntimeError."""
    if kind_of(type) not in kinds.split():
        raise error(f"{name} does not take {type}; it needs {' or '.join(kinds.split())} elements")


def overflows(value: Any, type: dtype) -> bool:
    """Whether a finite number is beyond the largest of a floating-point type."""
    return _LARGEST.get(type, inf) < abs(value) < inf


def rounded_to(value: Any, type: dtype) -> Any:
    """The number as a tensor of `type` holds it."""
    return _C.full((), value, type, value_types.CPU).tolist()


def listed(tensor: Tensor) -> Any:
    """`tolist()` for a definition that branches on the values, so that a dispatch mode sees them read."""
    if not _C.is_watched(tensor):
        return tensor.tolist()
    return list(map(listed, tensor.unbind())) if tensor.ndim else tensor.item()


def check_fill(value: Any, type: dtype, count: int = 0) -> None:
    """Raises unless `value` fits. As in PyTorch, a `count` of one element of a half type may overflow."""
    _C.check_fits(value, type)
    if overflows(value, type) and not (count == 1 and type in HALVES):
        raise RuntimeError(
            f"the value {value!r} is out of range for {type}; use finfo(dtype).min, max or inf"
        )


def floating(type: dtype) -> dtype:
    """The type that an op with fractional results gives for `type`."""
    return type if type.is_floating_point or type.is_complex else _C.get_default_dtype()


def widened(tensor: Tensor) -> Tensor:
    """In float32 if it is of a half type. A composite computes on this and rounds once, at the end."""
    return tensor.to(dtypes.float32) if tensor.dtype in HALVES else tensor


def comparison_type(values: Sequence[Any]) -> dtype:
    """The operands' common type, or a wider one if a scalar could wrap there, overflow or vanish."""
    common: dtype = _C.result_type(values)
    kind = kind_of(common)
    for value in values:
        if isinstance(value, Tensor):
            if kind == "int" and not value.ndim and common not in (value.dtype, dtypes.uint64):
                return dtypes.float64 if value.dtype is dtypes.uint64 else dtypes.int64
        elif kind in ("int", "float") and (kept := rounded_to(value, common)) != value:
            if kind == "int":
                return dtypes.float64 if common is dtypes.uint64 or value >= 2**63 else dtypes.int64
            if abs(kept) in (0, inf):
                return dtypes.float64
    return common


def pointwise(
    name: str,
    operands: int = 1,
    *,
    promote: str = "common",
    kinds: str = "bool int float complex",
    numbers_alone: bool = False,
) -> Callable[..., Spec]:
    """The rule of an op whose first `operands` arguments broadcast and are brought to a common type.

    `promote` is `common`, `float` (integers give the default floating type), `compare` (the result is bool)
    or `real` (complex gives its parts' type). The common type must be of one of `kinds`. At least one
    operand must be a tensor, unless `numbers_alone`.
    """

    def rule(*args: Any) -> Spec:
        values = [value for value in args[:operands] if value is not None]
        tensors = [value for value in values if isinstance(value, Tensor)]
        if not (tensors or numbers_alone):
            raise TypeError(f"{name} needs at least one tensor, but got only the numbers {values}")
        shape = _C.broadcast_shapes([tensor.shape for tensor in tensors])
        common = _C.result_type(values)
        require_kind(name, common, kinds)
        if promote == "float":
            common = floating(common)
        elif promote == "compare":
            common = comparison_type(values)
        result = dtypes.bool if promote == "compare" else common.to_real() if promote == "real" else common
        return Spec(shape, result, strides=_C.strides_like(shape, tensors), operands=common)

    rule.is_pointwise = True  # type: ignore[attr-defined]
    return rule


def format_strides(shape: Sequence[int], format: memory_format) -> tuple[int, ...]:
    """The strides of a dense tensor in a memory format."""
    rank = len(shape)
    innermost_first = list(range(rank - 1, -1, -1))
    if format is value_types.channels_last or format is value_types.channels_last_3d:
        needed = 4 if format is value_types.channels_last else 5
        if rank != needed:
            raise RuntimeError(
                f"{format} is for tensors of {needed} dimensions, but the shape is {tuple(shape)}"
            )
        innermost_first = [1, *innermost_first[:-2], 0]
    elif format is not value_types.contiguous_format:
        error = RuntimeError if isinstance(format, memory_format) else TypeError
        raise error(f"expected contiguous_format, channels_last or channels_last_3d, but got {format!r}")
    strides, step = [0] * rank, 1
    for dim in innermost_first:
        strides[dim] = step
        step *= max(shape[dim], 1)
    return tuple(strides)


def format_of(tensor: Tensor) -> memory_format:
    """The format for an image op's result: channels-last if the tensor's strides are in that order."""
    if not _C.is_in_channels_last_order(tensor):
        return value_types.contiguous_format
    return value_types.channels_last if tensor.ndim == 4 else value_types.channels_last_3d
