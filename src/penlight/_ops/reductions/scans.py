"""Running sums, products and extremes along a dimension, and differences of neighbours."""

from __future__ import annotations

from itertools import accumulate
from math import inf
from typing import Any

from penlight._core import dtypes, return_types
from penlight._core.dtypes import dtype
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import require_kind, widened, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.pointwise.exponentials import logaddexp
from penlight._ops.reductions.common import for_accumulation, total_type
from penlight._ops.shape.joins import cat

_LOWEST_FLOAT32 = -3.4e38


def _running_total_rule(input: Tensor, dim: int, asked: dtype | None) -> Spec:
    if not isinstance(asked, dtype | None):
        raise TypeError(f"expected a dtype, but got {asked!r}")
    wrap_dim(dim, input.ndim)
    return Spec(input.shape, total_type(input, asked))


def _scan(xp: ArrayModule, operation: Any, array: Array, dim: int) -> Array:
    return operation.accumulate(xp.atleast_1d(array), dim).reshape(array.shape)


def _length(tensor: Tensor, dim: int) -> int:
    return tensor.shape[dim] if tensor.ndim else 1


@composite()
def _carry_back(terms: Tensor, factors: Tensor, dim: int) -> Tensor:
    """Solves `total[i] = terms[i] + factors[i] * total[i + 1]`, doubling the reach at each step.

    `factors` is one shorter than `terms`. Nothing is divided, so zeros need no case of their own.
    """
    length, reach = terms.shape[dim], 1
    while reach < length:
        linked = length - reach
        carried = terms.narrow(dim, 0, linked) + factors * terms.narrow(dim, reach, linked)
        terms = cat([carried, terms.narrow(dim, linked, reach)], dim)
        if linked > reach:
            factors = factors.narrow(dim, 0, linked - reach) * factors.narrow(dim, reach, linked - reach)
        reach *= 2
    return terms


@primitive(_running_total_rule, autocast="cuda:float32", batching="along", tangent="input")
def cumsum(xp: ArrayModule, input: Array, dim: int, *, dtype: dtype | None = None) -> Array:
    """The running sum. Integers and bools give int64 unless `dtype` says otherwise."""
    return _scan(xp, xp.add, for_accumulation(input, dtype), dim)


@derivative(cumsum, "input")
def _(grad: Tensor, dim: int) -> Tensor:
    return cumsum(grad.flip(dim), dim).flip(dim)


@primitive(_running_total_rule, autocast="cuda:float32", batching="along")
def cumprod(xp: ArrayModule, input: Array, dim: int, *, dtype: dtype | None = None) -> Array:
    """The running product. Integers and bools give int64 unless `dtype` says otherwise."""
    return _scan(xp, xp.multiply, for_accumulation(input, dtype), dim)


def products_before(input: Tensor, dim: int) -> Tensor:
    """For each element, the product of those before it."""
    length = _length(input, dim)
    if length <= 1:
        return input.new_ones(input.shape)
    first = input.new_ones(input.narrow(dim, 0, 1).shape)
    return cat([first, cumprod(input.narrow(dim, 0, length - 1), dim)], dim)


@composite()
def _products_of_others(input: Tensor, dim: int) -> Tensor:
    """For each element, the product of all the others. Dividing the whole product would fail at zeros."""
    return products_before(input, dim) * products_before(input.flip(dim), dim).flip(dim)


@derivative(cumprod, "input")
def _(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    length = _length(input, dim)
    if length <= 1:
        return grad
    factors = widened(input).conj()
    return products_before(factors, dim) * _carry_back(widened(grad), factors.narrow(dim, 1, length - 1), dim)


def _scan_in_place(scan: Op, input: Tensor, dim: int, asked: dtype | None) -> Tensor:
    if asked not in (None, input.dtype):
        raise RuntimeError(
            f"{scan.__name__}_ keeps the tensor's {input.dtype}, so it cannot take dtype={asked}"
        )
    return input.copy_(scan(input.clone(), dim, dtype=input.dtype))


@composite("Tensor", tags="writes")
def cumsum_(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """Replaces the elements with their running sum."""
    return _scan_in_place(cumsum, input, dim, dtype)


@composite("Tensor", tags="writes")
def cumprod_(input: Tensor, dim: int, *, dtype: dtype | None = None) -> Tensor:
    """Replaces the elements with their running product."""
    return _scan_in_place(cumprod, input, dim, dtype)


def _record_rule(input: Tensor, dim: int, largest: bool) -> Spec:
    require_kind("cummax" if largest else "cummin", input.dtype, "bool int float")
    wrap_dim(dim, input.ndim)
    return Spec(input.shape, dtypes.int64)


@primitive(_record_rule, batching="along")
def _record_holders(xp: ArrayModule, input: Array, dim: int, largest: bool) -> Array:
    """The index of the latest element so far that is the extreme, or NaN."""
    values = xp.moveaxis(xp.atleast_1d(input), dim, -1)
    holds = (values == _scan(xp, xp.maximum if largest else xp.minimum, values, -1)) | (values != values)
    latest = _scan(xp, xp.maximum, holds * xp.arange(values.shape[-1]), -1)
    return xp.moveaxis(latest, -1, dim).reshape(input.shape)


@composite()
def cummax(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The largest element so far and its latest index, as `(values, indices)`."""
    indices = _record_holders(input, dim, True)
    return return_types.cummax(input.gather(dim, indices), indices)


@composite()
def cummin(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The smallest element so far and its latest index, as `(values, indices)`."""
    indices = _record_holders(input, dim, False)
    return return_types.cummin(input.gather(dim, indices), indices)


def _logcumsumexp_rule(input: Tensor, dim: int) -> Spec:
    require_kind("logcumsumexp", input.dtype, "float complex")
    return _running_total_rule(input, dim, None)


@primitive(_logcumsumexp_rule, batching="along")
def logcumsumexp(xp: ArrayModule, input: Array, dim: int) -> Array:
    """`log(cumsum(exp(input)))`, without overflow."""
    if input.dtype.kind == "f":
        return _scan(xp, xp.logaddexp, for_accumulation(input), dim)

    def add(total: Array, term: Array) -> Array:  # NumPy's logaddexp is for real numbers only
        return xp.where(total.real == -inf, term, logaddexp.definition(xp, total, term))

    totals = accumulate(xp.moveaxis(xp.atleast_1d(input), dim, 0), add)
    return xp.stack(list(totals), dim).reshape(input.shape)


@derivative(logcumsumexp, "input")
def _(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    length = _length(input, dim)
    if length <= 1:
        return grad
    logs = widened(result).where(result != -inf, _LOWEST_FLOAT32)  # so that leading -inf gives 0, not NaN
    decays = (logs.narrow(dim, 0, length - 1) - logs.narrow(dim, 1, length - 1)).exp()
    return (input - logs).exp().conj() * _carry_back(widened(grad), decays.conj(), dim)


@composite()
def diff(
    input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """Each element less the one before it, `n` times over. For bools, whether they differ."""
    parts = [part for part in (prepend, input, append) if part is not None]
    if n < 0:
        raise RuntimeError(f"diff needs an order of 0 or more, but got n={n}")
    if input.ndim == 0 or any(part.ndim != input.ndim for part in parts):
        shapes = [tuple(part.shape) for part in parts]
        raise RuntimeError(
            f"diff needs tensors with the same number of dimensions, at least one; got {shapes}"
        )
    dim = wrap_dim(dim, input.ndim)
    joined = cat(parts, dim) if len(parts) > 1 else input
    if n == 0 or joined.shape[dim] == 0:
        return input.clone() if n == 0 else joined.clone()
    result = widened(joined)
    for length in reversed(range(max(joined.shape[dim] - n, 0), joined.shape[dim])):
        later, earlier = result.narrow(dim, 1, length), result.narrow(dim, 0, length)
        result = later != earlier if result.dtype is dtypes.bool else later - earlier
    return result.to(joined.dtype)
