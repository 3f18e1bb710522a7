"""Scatters that combine the values which meet at one place."""

from __future__ import annotations

from penlight._core import dtypes
from penlight._core.dtypes import kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Number
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import require_kind, widened, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.indexing.scatters import (
    gather,
    scatter,
    scatter_add,
    scatter_rule,
    scatter_with,
    used_part,
)
from penlight._ops.indexing.selections import check_source
from penlight._ops.shape.copies import _full

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")
_SYNONYMS = {"max": "amax", "min": "amin"}


def _rule(input: Tensor, dim: int, index: Tensor, src: Tensor, *options: object) -> Spec:
    return scatter_rule("scatter_reduce", input, dim, index, src)


@primitive(_rule, updates=True, batching="along")
def _scatter_extreme(
    xp: ArrayModule, input: Array, dim: int, index: Array, src: Array, largest: bool
) -> None:
    scatter_with(xp, "scatter_reduce", "maximum" if largest else "minimum", input, dim, index, src)


@derivative(_scatter_extreme, "input", "src")
def _(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, result: Tensor
) -> tuple[Tensor, Tensor]:
    input_wins, src_wins = input == result, src == gather(result, dim, index)
    share = grad / scatter_add(input_wins.long(), dim, index, src_wins.long())
    return share * input_wins, gather(share, dim, index) * src_wins


@primitive(_rule, updates=True, batching="along")
def _scatter_product(xp: ArrayModule, input: Array, dim: int, index: Array, src: Array) -> None:
    scatter_with(xp, "scatter_reduce", "multiply", input, dim, index, src)


@derivative(_scatter_product, "input")
def _(grad: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    return _scatter_product(grad, dim, index, src.conj())


@derivative(_scatter_product, "src")
def _(grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, result: Tensor) -> Tensor:
    """A zero cannot be divided out of the product, so its slope is built from the other factors."""

    def totals(values: Tensor) -> Tensor:
        return gather(scatter_add(values.new_zeros(input.shape), dim, index, values), dim, index)

    is_zero = src == 0
    nonzero, zeros, count = src.masked_fill(is_zero, 1), src.where(is_zero, 0), totals(is_zero.long())
    # A second zero stays in as a factor, for the second derivative's sake.
    other_zeros = (totals(zeros) - zeros).where(count == 2, count == 1)
    at_zero = gather(_scatter_product(input, dim, index, nonzero), dim, index) * other_zeros
    slope = at_zero.where(is_zero, gather(result, dim, index) / nonzero)
    return gather(grad, dim, index) * slope.conj()


def _identity(reduce: str, type: dtypes.dtype) -> Number:
    if reduce not in ("amax", "amin"):
        return reduce == "prod"
    if type.is_floating_point:
        return float("-inf" if reduce == "amax" else "inf")
    span = 2 if type is dtypes.bool else 256**type.itemsize
    lowest = -span // 2 if type.is_signed else 0
    return lowest if reduce == "amax" else lowest + span - 1


def _scatter_mean(start: Tensor, dim: int, index: Tensor, src: Tensor, include_self: bool) -> Tensor:
    counts = _full(start.shape, include_self, dtypes.int64, start.device)
    counts.scatter_add_(dim, index, _full((), 1, dtypes.int64, start.device).expand(index.shape))
    total = scatter_add(widened(start), dim, index, widened(src))
    rounding = "floor" if kind_of(start.dtype) == "int" else None
    return total.div(counts.clamp(min=1), rounding_mode=rounding).to(start.dtype)


@composite(inplace=True)
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `scatter`, but values that meet are reduced by `sum`, `prod`, `mean`, `amax` or `amin`.

    Without `include_self`, an element of `input` stays only where no value arrives.
    """
    reduce = _SYNONYMS.get(reduce, reduce)
    if reduce not in _REDUCTIONS:
        raise RuntimeError(f"scatter_reduce: reduce must be one of {', '.join(_REDUCTIONS)}, not {reduce!r}")
    _rule(input, dim, index, src)
    src = used_part(src, index)
    start = input if include_self else scatter(input, dim, index, _identity(reduce, input.dtype))
    if reduce == "sum":
        return scatter_add(start, dim, index, src)
    if reduce == "prod":
        return _scatter_product(start, dim, index, src)
    if reduce == "mean":
        require_kind("scatter_reduce with mean", input.dtype, "int float complex")
        return _scatter_mean(start, dim, index, src, include_self)
    require_kind(f"scatter_reduce with {reduce}", input.dtype, "bool int float")
    return _scatter_extreme(start, dim, index, src, reduce == "amax")


@composite(inplace=True)
def index_reduce(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like `index_add`, but slices that meet are reduced by `prod`, `mean`, `amax` or `amin`."""
    if reduce not in _REDUCTIONS[1:]:
        raise RuntimeError(f"index_reduce: reduce must be prod, mean, amax or amin, not {reduce!r}")
    check_source("index_reduce", input, dim, index, source)
    dim, source = wrap_dim(dim, input.ndim), source.view(source.shape or (1,))
    everywhere = index.view(index.numel(), *[1] * (source.ndim - dim - 1)).expand(source.shape)
    return scatter_reduce(input, dim, everywhere, source, reduce, include_self=include_self)
