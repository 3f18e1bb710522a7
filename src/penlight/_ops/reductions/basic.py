"""Sums, products, extremes and logic over dimensions. `dim=None` reduces them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from penlight._core import dtypes, return_types
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import floating, require_kind, widened
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._dispatch.writes import call_open_op
from penlight._ops.reductions.common import (
    for_accumulation,
    reduced_dims,
    reduced_shape,
    require_terms,
    share_among_ties,
    term_count,
    total_type,
    with_kept_dims,
)
from penlight._ops.reductions.scans import _products_of_others

_ORDERED = "bool int float"


def _total_rule(input: Tensor, dim: int | Ints | None, keepdim: bool, asked: dtype | None) -> Spec:
    if not isinstance(asked, dtype | None):
        raise TypeError(f"expected a dtype, but got {asked!r}")
    return Spec(reduced_shape(input.shape, dim, keepdim), total_type(input, asked))


@primitive(_total_rule, autocast="cuda:float32", batching="reduction", tangent="input")
def sum(
    xp: ArrayModule,
    input: Array,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Array:
    """The sum. Integers and bools give int64 unless `dtype` says otherwise."""
    return for_accumulation(input, dtype).sum(reduced_dims(input.ndim, dim), keepdims=keepdim)


@derivative(sum, "input")
def _(grad: Tensor, input_shape: Ints, dim: Ints | None) -> Tensor:
    return with_kept_dims(grad, input_shape, dim).expand(input_shape)


def _mean_rule(input: Tensor, dim: Ints | None, keepdim: bool, asked: dtype | None) -> Spec:
    spec = _total_rule(input, dim, keepdim, asked)
    if floating(spec.dtype) is not spec.dtype:
        raise RuntimeError(
            f"a mean cannot be of {asked or input.dtype}; pass dtype=float32 or call float() first"
        )
    return spec


@primitive(_mean_rule, batching="reduction", tangent="input")
def mean(
    xp: ArrayModule,
    input: Array,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Array:
    """The arithmetic mean. That of no elements is NaN."""
    total = for_accumulation(input, dtype).sum(reduced_dims(input.ndim, dim), keepdims=keepdim)
    return total / term_count(input.shape, dim)


@derivative(mean, "input")
def _(grad: Tensor, input_shape: Ints, dim: Ints | None) -> Tensor:
    return with_kept_dims(grad / term_count(input_shape, dim), input_shape, dim).expand(input_shape)


@composite()
def nansum(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The sum of the elements that are not NaN."""
    require_kind("nansum", input.dtype, _ORDERED)
    return sum(input.where(input == input, False), dim, keepdim, dtype=dtype)


@composite()
def nanmean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: dtype | None = None
) -> Tensor:
    """The mean of the elements that are not NaN."""
    require_kind("nanmean", input.dtype, "float")
    result_type = _mean_rule(input, dim, keepdim, dtype).dtype
    values = widened(input.to(result_type))
    return (nansum(values, dim, keepdim) / sum(values == values, dim, keepdim)).to(result_type)


@primitive(_total_rule, autocast="float32", batching="one_dim_reduction")
def prod(
    xp: ArrayModule,
    input: Array,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Array:
    """The product. Integers and bools give int64 unless `dtype` says otherwise."""
    return for_accumulation(input, dtype).prod(reduced_dims(input.ndim, dim), keepdims=keepdim)


@derivative(prod, "input")
def _(grad: Tensor, input: Tensor, dim: int | None) -> Tensor:
    factors, along = (widened(input).flatten(), 0) if dim is None else (widened(input), dim)
    others = _products_of_others(factors, along)
    return with_kept_dims(grad, input.shape, dim) * others.reshape(input.shape).conj()


def _extreme_rule(name: str) -> Callable[..., Spec]:
    def rule(input: Tensor, dim: Ints | None, keepdim: bool) -> Spec:
        require_kind(name, input.dtype, _ORDERED)
        require_terms(name, input.shape, dim, IndexError if dim else RuntimeError)
        return Spec(reduced_shape(input.shape, dim, keepdim), input.dtype)

    return rule


@primitive(_extreme_rule("amax"), batching="reduction")
def amax(xp: ArrayModule, input: Array, dim: Ints | None = None, keepdim: bool = False) -> Array:
    """The largest element, or NaN if there is one. Ties share the gradient evenly."""
    return input.max(reduced_dims(input.ndim, dim), keepdims=keepdim)


@primitive(_extreme_rule("amin"), batching="reduction")
def amin(xp: ArrayModule, input: Array, dim: Ints | None = None, keepdim: bool = False) -> Array:
    """The smallest element, or NaN if there is one. Ties share the gradient evenly."""
    return input.min(reduced_dims(input.ndim, dim), keepdims=keepdim)


@derivative(amax, "input")
@derivative(amin, "input")
def _(grad: Tensor, input: Tensor, result: Tensor, dim: Ints | None) -> Tensor:
    return share_among_ties(grad, input, result, dim)


def _both_extremes(input: Tensor, dim: int | None, keepdim: bool) -> tuple[Tensor, Tensor]:
    return return_types.aminmax(amin(input, dim, keepdim), amax(input, dim, keepdim))


@composite()
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Sequence[Tensor] | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest and the largest element, as `(min, max)`. Unlike most ops it does not cast to `out`."""
    if out is not None and [target.dtype for target in out] != [input.dtype] * 2:
        raise RuntimeError(f"aminmax needs out= to be two tensors of {input.dtype}, the input's type")
    return call_open_op(_both_extremes, (input, dim, keepdim), {"out": out}, False)


def _position_rule(name: str) -> Callable[..., Spec]:
    def rule(input: Tensor, dim: int | None, keepdim: bool) -> Spec:
        require_kind(name, input.dtype, "int float")
        require_terms(name, input.shape, dim)
        return Spec(reduced_shape(input.shape, dim, keepdim), dtypes.int64)

    return rule


@primitive(_position_rule("argmax"), batching="one_dim_reduction")
def argmax(xp: ArrayModule, input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The index of the first largest element, or of the first NaN. Without `dim` it is a flat index."""
    return input.argmax(dim if input.ndim else None, keepdims=keepdim)


@primitive(_position_rule("argmin"), batching="one_dim_reduction")
def argmin(xp: ArrayModule, input: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    """The index of the first smallest element, or of the first NaN. Without `dim` it is a flat index."""
    return input.argmin(dim if input.ndim else None, keepdims=keepdim)


def _located(position: Op, input: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    indices = position(input.byte() if input.dtype is dtypes.bool else input, dim, keepdim)
    if keepdim:
        return input.gather(dim, indices), indices
    # A view of the gathered values would not be a tensor of its own.
    return input.gather(dim, indices.unsqueeze(dim) if input.ndim else indices).squeeze(dim).clone(), indices


@composite()
def _max_along(input: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _located(argmax, input, dim, keepdim)


@composite()
def _min_along(input: Tensor, dim: int, keepdim: bool) -> tuple[Tensor, Tensor]:
    return _located(argmin, input, dim, keepdim)


def _second_tensor(name: str, dim: int | Tensor | None, keepdim: bool, other: Tensor | None) -> Tensor | None:
    """The tensor to compare with, for the forms of max and min that have no dimension."""
    if keepdim or (dim is not None and other is not None):
        raise TypeError(f"{name}() takes nothing more, a second tensor, or a dimension with keepdim")
    return dim if isinstance(dim, Tensor) else other


@composite()
def max(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The largest element; along `dim`, `(values, indices)`; with a second tensor, `maximum`."""
    if isinstance(dim, int) and other is None:
        return return_types.max(*_max_along(input, dim, keepdim))
    other = _second_tensor("max", dim, keepdim, other)
    return amax(input) if other is None else input.maximum(other)


@composite()
def min(
    input: Tensor, dim: int | Tensor | None = None, keepdim: bool = False, *, other: Tensor | None = None
) -> Any:
    """The smallest element; along `dim`, `(values, indices)`; with a second tensor, `minimum`."""
    if isinstance(dim, int) and other is None:
        return return_types.min(*_min_along(input, dim, keepdim))
    other = _second_tensor("min", dim, keepdim, other)
    return amin(input) if other is None else input.minimum(other)


def _logic_dims(rank: int, dim: Ints | None) -> tuple[int, ...]:
    """Unlike the other reductions, all and any take an empty list to mean no dimension."""
    return () if dim == () else reduced_dims(rank, dim)


def _logic_rule(input: Tensor, dim: Ints | None, keepdim: bool) -> Spec:
    shape = input.shape if dim == () else reduced_shape(input.shape, dim, keepdim)
    return Spec(shape, dtypes.uint8 if input.dtype is dtypes.uint8 else dtypes.bool)


@primitive(_logic_rule, batching="along")
def all(xp: ArrayModule, input: Array, dim: Ints | None = None, keepdim: bool = False) -> Array:
    """Whether no element is zero. uint8 gives uint8."""
    return input.all(_logic_dims(input.ndim, dim), keepdims=keepdim)


@primitive(_logic_rule, batching="along")
def any(xp: ArrayModule, input: Array, dim: Ints | None = None, keepdim: bool = False) -> Array:
    """Whether some element is not zero. uint8 gives uint8."""
    return input.any(_logic_dims(input.ndim, dim), keepdims=keepdim)


@composite()
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """How many elements are not zero."""
    return sum(input != 0, dim)


@composite("torch Tensor special", autocast="cuda:float32")
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(input)))`, without overflow."""
    result_type = floating(input.dtype)
    values = widened(input.to(result_type))
    if not values.numel():
        return sum(values, dim, keepdim).log().to(result_type)
    peak = amax(values.detach().real, dim, True)
    peak = peak.where(peak.abs() != inf, 0)
    logs = sum((values - peak).exp(), dim, keepdim).log()
    return (logs + peak.reshape(logs.shape)).to(result_type)


@composite(autocast="cpu:float32")
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's main diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace needs a matrix, but got a tensor of shape {tuple(input.shape)}")
    require_kind("trace", input.dtype, "int float complex")
    return sum(input.diagonal())
