"""Small tools for writing distributions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import update_wrapper
from numbers import Number
from typing import Any, Generic, TypeAlias, TypeVar

import penlight
from penlight import Tensor

__all__ = [
    "broadcast_all",
    "clamp_probs",
    "lazy_property",
    "logits_to_probs",
    "probs_to_logits",
    "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]

T = TypeVar("T")
Real: TypeAlias = Tensor | float

euler_constant = 0.5772156649015329


class lazy_property(Generic[T]):
    """An attribute that is computed, with gradients, when it is first read."""

    def __init__(self, wrapped: Callable[[Any], T]) -> None:
        self.wrapped = wrapped
        update_wrapper(self, wrapped)  # type: ignore[arg-type]

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        with penlight.enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors of one shape. Numbers take the type of the first tensor, or else the default type."""
    like = next((value for value in values if isinstance(value, Tensor)), None)
    if not all(isinstance(value, Tensor | Number) for value in values):
        raise ValueError(
            f"expected tensors and numbers, but got {[type(value).__name__ for value in values]}"
        )
    dtype, device = (penlight.get_default_dtype(), None) if like is None else (like.dtype, like.device)
    tensors = [x if isinstance(x, Tensor) else penlight.tensor(x, dtype=dtype, device=device) for x in values]
    if all(tensor.shape == tensors[0].shape for tensor in tensors):
        return tuple(tensors)
    return tuple(penlight.broadcast_tensors(*tensors))


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    """From log-odds if `is_binary`, and otherwise from log-weights along the last dimension."""
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def clamp_probs(probs: Tensor) -> Tensor:
    """Keeps probabilities one rounding step away from 0 and 1."""
    margin = penlight.finfo(probs.dtype).eps
    return probs.clamp(margin, 1 - margin)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    """Finite log-odds if `is_binary`, and otherwise finite logarithms."""
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


def _below(size: int, diag: int, like: Tensor) -> Tensor:
    if not -size <= diag < size:
        raise ValueError(f"a matrix of size {size} has no diagonal {diag}")
    return like.new_ones(size, size, dtype=penlight.bool).tril(diag)


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The elements on and below diagonal `diag`, row by row."""
    return mat[..., _below(mat.shape[-1], diag, mat)]


def triangle_size(count: int, diag: int) -> int:
    """The size of the matrix that has `count` elements on and below diagonal `diag`."""
    outside = diag * (diag + 1) if diag > 0 else 0
    size = (math.isqrt(8 * (count + outside) + 1) - 1) // 2 - diag
    if (size + diag) * (size + diag + 1) // 2 - outside != count:
        raise ValueError(f"{count} elements do not fill a lower triangle")
    return size


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """Undoes `tril_matrix_to_vec`, with zeros above."""
    size = triangle_size(vec.shape[-1], diag)
    matrix = vec.new_zeros(*vec.shape[:-1], size, size)
    matrix[..., _below(size, diag, vec)] = vec
    return matrix


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Any, dtype: penlight.dtype, device: penlight.device) -> Tensor:
    return penlight.randn(shape, dtype=dtype, device=device)


def log_sigmoid(value: Tensor) -> Tensor:
    return penlight.nn.functional.logsigmoid(value)


def log_beta(first: Tensor, second: Tensor) -> Tensor:
    return first.lgamma() + second.lgamma() - (first + second).lgamma()


def inside_unit(value: Tensor) -> Tensor:
    """Moves values that have rounded to 0 or 1 back into the open interval."""
    limits = penlight.finfo(value.dtype)
    return value.clamp(limits.tiny, 1 - limits.eps)


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)
