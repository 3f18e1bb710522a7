"""Reductions."""

from __future__ import annotations

from penlight import _dtypes
from penlight._backends.portable import Array, ArrayModule, Spec
from penlight._ops.registry import derivative, primitive
from penlight._ops.rules import kind_of, wrap_dims
from penlight._tensor import Tensor
from penlight._types import Ints


def _reduced(rank: int, dim: Ints | None) -> tuple[int, ...]:
    return wrap_dims(dim, rank)[:rank] if dim else tuple(range(rank))


def _sum_rule(input: Tensor, dim: Ints | None, keepdim: bool) -> Spec:
    dims = _reduced(input.ndim, dim)
    shape = [1 if at in dims else size for at, size in enumerate(input.shape) if keepdim or at not in dims]
    return Spec(shape, _dtypes.int64 if kind_of(input.dtype) in ("bool", "int") else input.dtype)


@primitive(_sum_rule)
def sum(xp: ArrayModule, input: Array, dim: Ints | None = None, keepdim: bool = False) -> Array:
    """The sum over `dim`, or over everything."""
    return input.sum(_reduced(input.ndim, dim), keepdims=keepdim)


@derivative(sum, "input")
def _(grad: Tensor, input_shape: Ints, dim: Ints | None) -> Tensor:
    dims = _reduced(len(input_shape), dim)
    return grad.reshape([1 if at in dims else size for at, size in enumerate(input_shape)]).expand(
        input_shape
    )
