"""Variances and norms."""

from __future__ import annotations

from math import inf

from penlight import _C
from penlight._core.dtypes import dtype, kind_of
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import require_kind, widened, wrap_dim
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.reductions.common import (
    divide_or_zero,
    for_accumulation,
    reduced_dims,
    reduced_shape,
    require_terms,
    share_among_ties,
    term_count,
    with_kept_dims,
)

_RENORM_MARGIN = 1e-7


def _spread_rule(input: Tensor, dim: Ints | None, keepdim: bool, divisor: float) -> Spec:
    return Spec(reduced_shape(input.shape, dim, keepdim), input.dtype.to_real())


@primitive(_spread_rule, batching="reduction")
def _var(xp: ArrayModule, input: Array, dim: Ints | None, keepdim: bool, divisor: float) -> Array:
    values, dims = for_accumulation(input), reduced_dims(input.ndim, dim)
    centred = values - values.sum(dims, keepdims=True) / term_count(input.shape, dim)
    return (abs(centred) ** 2).sum(dims, keepdims=keepdim) / divisor


@primitive(_spread_rule, batching="reduction")
def _std(xp: ArrayModule, input: Array, dim: Ints | None, keepdim: bool, divisor: float) -> Array:
    return xp.sqrt(_var.definition(xp, input, dim, keepdim, divisor))


def _times_deviations(factor: Tensor, input: Tensor, dim: Ints | None) -> Tensor:
    values = widened(input)
    return with_kept_dims(factor, input.shape, dim) * (values - values.mean(dim, True))


@derivative(_var, "input")
def _(grad: Tensor, input: Tensor, dim: Ints | None, divisor: float) -> Tensor:
    return _times_deviations(widened(grad) / (divisor / 2), input, dim)


@derivative(_std, "input")
def _(grad: Tensor, input: Tensor, result: Tensor, dim: Ints | None, divisor: float) -> Tensor:
    return _times_deviations(divide_or_zero(widened(grad), result) / divisor, input, dim)


def _spread_arguments(
    input: Tensor, dim: Ints | bool | None, unbiased: bool | None, keepdim: bool, correction: float | None
) -> tuple[Tensor, Ints | None, bool, float]:
    """Sorts out the overloads of var and std, among them `var(unbiased)`, and finds the divisor."""
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if isinstance(dim, bool) or (unbiased is not None and correction is not None):
        raise TypeError("a variance takes either unbiased= or correction=, and only once")
    require_kind("a variance", input.dtype, "float complex")
    if correction is None:
        correction = unbiased is None or unbiased
    count = term_count(input.shape, dim)
    if count <= correction:
        import warnings

        message = (
            f"a variance of {count} elements with a correction of {correction:g} has no degrees of freedom"
        )
        warnings.warn(message, stacklevel=3)
    return input, dim, keepdim, max(count - correction, 0)


def _define_spread(name: str, measure: Op, doc: str) -> None:
    """Defines NAME and NAME_mean."""

    @named(name, doc, "torch Tensor")
    def _(
        input: Tensor,
        dim: Ints | bool | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> Tensor:
        return measure(*_spread_arguments(input, dim, unbiased, keepdim, correction))

    @named(f"{name}_mean", f"`{name}` and `mean` over the same dimensions.", "torch")
    def _(
        input: Tensor,
        dim: Ints | bool | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        *,
        correction: float | None = None,
    ) -> tuple[Tensor, Tensor]:
        arguments = _spread_arguments(input, dim, unbiased, keepdim, correction)
        return measure(*arguments), input.mean(arguments[1], keepdim)


_define_spread(
    "var",
    _var,
    "The sum of squared distances from the mean, over their count less `correction` (by default 1).",
)
_define_spread("std", _std, "The square root of `var`.")


def _norm_rule(input: Tensor, order: float, dim: Ints | None, keepdim: bool) -> Spec:
    require_kind("a norm", input.dtype, "float complex")
    if order < 0 or order == inf:
        require_terms(f"a norm of order {order}", input.shape, dim, RuntimeError)
    return Spec(reduced_shape(input.shape, dim, keepdim), input.dtype.to_real())


@primitive(_norm_rule)
def _norm(xp: ArrayModule, input: Array, order: float, dim: Ints | None, keepdim: bool) -> Array:
    sizes, dims = abs(for_accumulation(input)), reduced_dims(input.ndim, dim)
    if abs(order) == inf:
        return (xp.max if order > 0 else xp.min)(sizes, dims, keepdims=keepdim)
    if order == 0:
        return (sizes != 0).sum(dims, keepdims=keepdim)
    if term_count(input.shape, dim) == 1:
        return sizes.sum(dims, keepdims=keepdim)
    result = (sizes**order).sum(dims, keepdims=True) ** (1 / order)
    if order > 0 and xp.isinf(result).any():  # perhaps only the powers overflowed
        peak = sizes.max(dims, keepdims=True)
        scaled = peak * ((sizes / peak) ** order).sum(dims, keepdims=True) ** (1 / order)
        result = xp.where(xp.isinf(result) & xp.isfinite(peak), scaled, result)
    return result if keepdim else result.squeeze(dims)


@derivative(_norm, "input")
def _(grad: Tensor, input: Tensor, result: Tensor, order: float, dim: Ints | None) -> Tensor:
    values = widened(input)
    grad, result = (with_kept_dims(widened(part), input.shape, dim) for part in (grad, result))
    if order == 2:
        nonzero = result != 0  # `grad / result` first would underflow for huge values
        return values / result.where(nonzero, 1) * grad.where(nonzero, 0)
    if order == 0:
        return values.new_zeros(values.shape)
    if order == 1:
        return values.sgn() * grad
    sizes = values.abs()
    if abs(order) == inf:
        extreme = (sizes.amax if order > 0 else sizes.amin)(dim, True)
        return values.sgn() * share_among_ties(grad, sizes, extreme, dim)
    ratios = divide_or_zero(sizes, result)
    nonzero = ratios != 0
    return (values.sgn() * ratios.where(nonzero, 1) ** (order - 1) * grad).where(nonzero, 0)


def in_norm_type(x: Tensor, asked: dtype | None) -> Tensor:
    if asked is None:
        return x
    require_kind("a norm", x.dtype, "float complex")
    if x.is_complex() and asked.is_floating_point:  # as when `out=` gives the type
        asked = asked.to_complex()
    if _C.promote_types(x.dtype, asked) is not asked or kind_of(asked) != kind_of(x.dtype):
        raise RuntimeError(f"a norm of {x.dtype} needs a dtype of that kind and as wide, but got {asked}")
    return x.to(asked)


@composite("linalg", autocast="cuda:float32")
def vector_norm(
    input: Tensor,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: dtype | None = None,
) -> Tensor:
    """`sum(abs(input) ** ord) ** (1 / ord)`. Order 0 counts nonzero elements, and ±inf give the extremes."""
    return _norm(in_norm_type(input, dtype), ord, dim, keepdim)


@composite("functional", autocast="cuda:float32")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = (1,), eps: float = 1e-12) -> Tensor:
    """Divides by the norm along `dim`, or by `eps` if that is larger."""
    values = widened(input)
    return (values / _norm(values, p, dim, True).clamp_min(eps)).to(input.dtype)


@composite(inplace=True, autocast="cuda:float32")
def renorm(input: Tensor, p: float, dim: int, maxnorm: float) -> Tensor:
    """Scales each slice along `dim` whose norm is over `maxnorm` down to that."""
    if input.ndim < 2 or not p > 0 or not maxnorm >= 0:
        raise RuntimeError(
            "renorm needs two or more dimensions, p > 0 and maxnorm >= 0, but got the shape "
            f"{tuple(input.shape)}, p={p} and maxnorm={maxnorm}"
        )
    values, kept = widened(input), wrap_dim(dim, input.ndim)
    norms = _norm(values, p, [at for at in range(input.ndim) if at != kept], True)
    return (values * (maxnorm / (norms + _RENORM_MARGIN)).where(norms > maxnorm, 1)).to(input.dtype)
