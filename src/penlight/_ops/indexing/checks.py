"""What the ops that take a tensor of indices share."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from penlight import _C
from penlight._core import dtypes
from penlight._dispatch import overrides
from penlight._dispatch.spec import Array, Spec
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import check_fill
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import CPU, Ints
from penlight._core.grad_mode import inference_mode

T = TypeVar("T")
INDEX_TYPES = (dtypes.int64, dtypes.int32)
_LONGEST_KEPT_PLAN = 8192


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
    return Spec(input.shape, input.dtype, strides=_C.strides_like(input.shape, [input]))


def zeros_of(shape: Ints, grad: Tensor) -> Tensor:
    return _C.full(shape, 0, grad.dtype, grad.device)


def _starts_with(a: Tensor, b: Tensor) -> bool:
    """Whether the two have one first element."""
    starts = {tensor.storage_offset() * tensor.element_size() for tensor in (a, b)}
    return _C.same_storage(a, b) and len(starts) == 1 and not a.is_meta and a.numel() * b.numel() > 0


def keep_out_apart(op: Op, *, casts: bool = False) -> None:
    """Has `op` refuse an `out=` that is one of its inputs or, unless it `casts`, is of another dtype."""

    def check(out: Any, *args: Any) -> None:
        target = out[0] if isinstance(out, tuple) and out else out
        if not isinstance(target, Tensor):
            return
        inputs = args[0] if isinstance(args[0], tuple) else [arg for arg in args if isinstance(arg, Tensor)]
        if any(input is target or _starts_with(input, target) for input in inputs):
            raise RuntimeError(f"{op.__name__}: out= is one of the inputs; pass a tensor of its own")
        if not casts and target.dtype is not inputs[0].dtype:
            raise RuntimeError(f"{op.__name__}: out= must be of {inputs[0].dtype}, not of {target.dtype}")

    _C.set_kernel(op, "check_out", check, (), CPU)


def remembered(plan: Callable[..., T]) -> Callable[..., T]:
    """Keeps the latest short results of a function that makes tensors of positions from two lengths."""

    @lru_cache(maxsize=64)
    def kept(*args: Any) -> T:
        with inference_mode(False):  # a later call may save them for its gradient
            return plan(*args)

    def recall(old: int, new: int, *args: Any) -> T:
        # A mode, such as the exporter's, must see the ops, and may give tensors that last only for a while.
        keeps = not overrides._modes.stack and old + new <= _LONGEST_KEPT_PLAN
        return (kept if keeps else plan)(old, new, *args)

    return recall
