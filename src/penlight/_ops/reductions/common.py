"""What ops that reduce over dimensions share."""

from __future__ import annotations

from math import prod

from penlight._core import dtypes
from penlight._core.dtypes import dtype, kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.rules import wrap_dims
from penlight._dispatch.spec import Array

_WIDEST = {"bool": "bool", "int": "int64", "float": "float64", "complex": "complex128"}


def reduced_dims(rank: int, dim: int | Ints | None) -> tuple[int, ...]:
    """The dimensions counted from the front. None and an empty list mean all, and a 0-d tensor has none."""
    return wrap_dims(dim, rank)[:rank] if isinstance(dim, int) or dim else tuple(range(rank))


def reduced_shape(shape: Ints, dim: int | Ints | None, keepdim: bool) -> list[int]:
    dims = reduced_dims(len(shape), dim)
    return [1 if at in dims else size for at, size in enumerate(shape) if keepdim or at not in dims]


def term_count(shape: Ints, dim: int | Ints | None) -> int:
    """How many elements go into each result."""
    return prod(shape[at] for at in reduced_dims(len(shape), dim))


def with_kept_dims(reduced: Tensor, shape: Ints, dim: int | Ints | None) -> Tensor:
    """A result, or its gradient, in a shape that broadcasts against the input's `shape`."""
    if reduced.ndim in (0, len(shape)):
        return reduced
    return reduced.reshape(reduced_shape(shape, dim, True))


def require_terms(
    name: str, shape: Ints, dim: int | Ints | None, error: type[Exception] = IndexError
) -> None:
    """For reductions that have no value over nothing."""
    if term_count(shape, dim) == 0:
        raise error(
            f"{name} needs at least one element for each result, but the shape {tuple(shape)} has none along "
            f"dimensions {reduced_dims(len(shape), dim)}"
        )


def total_type(input: Tensor, asked: dtype | None) -> dtype:
    """The type of a sum or a product."""
    return asked or (dtypes.int64 if kind_of(input.dtype) in ("bool", "int") else input.dtype)


def for_accumulation(array: Array, asked: dtype | None = None) -> Array:
    """In the widest type of the kind asked for, because NumPy adds one by one along an outer dimension."""
    kind = kind_of(asked) if asked else {"f": "float", "c": "complex"}.get(array.dtype.kind, "int")
    return (array.real if kind in ("int", "float") else array).astype(_WIDEST[kind], copy=False)


def divide_or_zero(numerator: Tensor, denominator: Tensor) -> Tensor:
    """The quotient, but zero where the denominator is: the subgradient that norms take at their kink."""
    usable = denominator != 0
    return (numerator / denominator.where(usable, 1)).where(usable, 0)


def share_among_ties(grad: Tensor, values: Tensor, extreme: Tensor, dim: Ints | None) -> Tensor:
    """Divides the gradient of an extreme evenly among the values that reach it."""
    ties = (values == with_kept_dims(extreme, values.shape, dim)) | (values != values)
    return (with_kept_dims(grad, values.shape, dim) / ties.sum(dim, keepdim=True)).where(ties, 0)
