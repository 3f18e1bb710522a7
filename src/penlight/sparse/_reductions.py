"""Sums, norms and softmax over the entries of a sparse tensor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight._core.tensor import Tensor
from penlight.sparse._entries import groups_of, keys_of, listed, totals
from penlight.sparse._shapes import dim_of, unsqueeze
from penlight.sparse._tensors import (
    SparseTensor,
    entries_of,
    handles,
    in_layout,
    recorded,
    refuse,
    tensor_of,
    terms_of,
)


def _require_sparse(name: str, input: Tensor) -> None:
    if not isinstance(input, SparseTensor):
        raise NotImplementedError(f"sparse.{name} takes a sparse tensor; use {name}() for a dense one")


def _dims(input: Tensor, dim: Any) -> list[int]:
    given = [dim] if isinstance(dim, int) else dim or range(input.ndim)
    dims = sorted(dim_of(input, each) for each in given)
    if len(set(dims)) < len(dims):
        raise RuntimeError(f"sum: {dim} names a dimension twice")
    return dims if input.ndim else []


def _total(input: Tensor, dims: list[int], keepdim: bool, dtype: Any) -> Tensor:
    own = terms_of(input)
    count, is_exact = own.sparse_dim, not (input.is_floating_point() or input.is_complex())
    values = own.values.to(dtype or (penlight.int64 if is_exact else input.dtype))
    inner = [each - count + 1 for each in dims if each >= count]
    kept = [each for each in range(count) if each not in dims]
    if kept:
        values = values.sum(inner, dtype=values.dtype) if inner else values.clone()
        shape = [size for at, size in enumerate(input.shape) if at not in dims]
        total = tensor_of(listed(own.coordinates()[kept], values, shape).coalesced(), "Sum")
    else:
        total = values.sum([0, *inner], dtype=values.dtype)
    if not keepdim or not dims:
        return total
    total = total if kept else total.unsqueeze(0).to_sparse(1)
    for each in dims if kept else dims[1:]:
        total = unsqueeze(total, each, sparse=each < count)
    return in_layout(total, input.layout)


@handles("sum")
def _sum(input: Tensor, dim: Any = None, keepdim: bool = False, *, dtype: Any = None) -> Tensor:
    """Unlike `sparse.sum`, a dense total gives a gradient to the elements that are not stored too."""
    dims, shape = _dims(input, dim), input.shape
    kept = [1 if at in dims else size for at, size in enumerate(shape)]
    if keepdim or dims[: input.sparse_dim()] != list(range(input.sparse_dim())):
        return _total(input, dims, keepdim, dtype)
    total = _total(input.detach(), dims, keepdim, dtype)
    return recorded("Sum", total, (input,), lambda grad: (grad.reshape(kept).expand(shape),))


def sum(input: Tensor, dim: int | Sequence[int] | None = None, dtype: penlight.dtype | None = None) -> Tensor:
    """The sum over `dim`, which is dense if no sparse dimension is left."""
    _require_sparse("sum", input)
    dims = _dims(input, dim)
    stays_sparse = not set(dims).issuperset(range(input.sparse_dim()))
    return _total(input, dims, False, dtype or (input.dtype if stays_sparse else None))


@handles("any")
def _any(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    if args or kwargs:
        refuse("any along a dimension")
    return entries_of(input).values.any()


@handles("norm")
def _norm(input: Tensor, p: Any = "fro", dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Tensor:
    p = 2 if p in ("fro", None) else p
    if dim is not None or keepdim or isinstance(p, str) or p < 0:
        refuse("norm, but for an order of 0 or more over the whole tensor,", RuntimeError)
    values = entries_of(input).values.flatten()
    return (values if len(values) else values.new_zeros(1)).norm(p, dtype=dtype)


def _normalized(name: str, input: Tensor, dim: int, dtype: penlight.dtype | None) -> Tensor:
    _require_sparse(name, input)
    dim, own = dim_of(input, dim), entries_of(input)
    values, count = own.values.to(dtype=dtype), own.sparse_dim
    if not values.is_floating_point():
        raise NotImplementedError(f"sparse.{name} takes floating-point values, not {values.dtype}")
    if dim >= count:
        return tensor_of(own.holding(getattr(values, name)(dim - count + 1)))
    others = [each for each in range(count) if each != dim]
    firsts, groups = groups_of(keys_of(own.coordinates()[others], [own.shape[each] for each in others]))
    wide = values.to(penlight.promote_types(values.dtype, penlight.float32))
    peaks = wide.new_zeros((len(firsts), *wide.shape[1:]))
    spread = groups.view(-1, *[1] * (wide.ndim - 1)).expand_as(wide) if len(wide) else wide.long()
    shifted = wide - peaks.scatter_reduce_(0, spread, wide.detach(), "amax", include_self=False)[groups]
    powers = shifted.exp()
    sums = totals(powers, groups, len(firsts))[groups]
    result = powers / sums if name == "softmax" else shifted - sums.log()
    return tensor_of(own.holding(result.to(values.dtype)), "SparseSoftmax")


def softmax(input: Tensor, dim: int, dtype: penlight.dtype | None = None) -> Tensor:
    """Softmax over the entries that there are: the others count as minus infinity."""
    return _normalized("softmax", input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: penlight.dtype | None = None) -> Tensor:
    """The logarithm of each entry of `sparse.softmax`."""
    return _normalized("log_softmax", input, dim, dtype)
