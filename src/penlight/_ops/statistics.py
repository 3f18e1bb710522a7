"""Variances, norms and distances."""

from __future__ import annotations

from math import inf

from penlight import _C
from penlight._backends.portable import Array, ArrayModule, Spec
from penlight._dtypes import dtype
from penlight._ops._reducing import (
    divide_or_zero,
    for_accumulation,
    reduced_dims,
    reduced_shape,
    require_terms,
    share_among_ties,
    term_count,
    with_kept_dims,
)
from penlight._ops.joins import cat
from penlight._ops.ranges import triu_indices
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import floating, kind_of, require_kind, widened, wrap_dim
from penlight._tensor import Tensor
from penlight._types import Ints

# cdist takes differences directly up to this many points, and at most this many differences at a time.
_MOST_DIRECT_POINTS = 25
_MOST_DIFFERENCES = 1 << 22
_RENORM_MARGIN = 1e-7
_CDIST_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def _spread_rule(input: Tensor, dim: Ints | None, keepdim: bool, divisor: float) -> Spec:
    return Spec(reduced_shape(input.shape, dim, keepdim), input.dtype.to_real())


@primitive(_spread_rule)
def _var(xp: ArrayModule, input: Array, dim: Ints | None, keepdim: bool, divisor: float) -> Array:
    values, dims = for_accumulation(input), reduced_dims(input.ndim, dim)
    centred = values - values.sum(dims, keepdims=True) / term_count(input.shape, dim)
    return (abs(centred) ** 2).sum(dims, keepdims=keepdim) / divisor


@primitive(_spread_rule)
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


@composite()
def var(
    input: Tensor,
    dim: Ints | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The sum of squared distances from the mean, over their count less `correction` (by default 1)."""
    return _var(*_spread_arguments(input, dim, unbiased, keepdim, correction))


@composite()
def std(
    input: Tensor,
    dim: Ints | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of `var`."""
    return _std(*_spread_arguments(input, dim, unbiased, keepdim, correction))


@composite("torch")
def var_mean(
    input: Tensor,
    dim: Ints | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean` over the same dimensions."""
    arguments = _spread_arguments(input, dim, unbiased, keepdim, correction)
    return _var(*arguments), input.mean(arguments[1], keepdim)


@composite("torch")
def std_mean(
    input: Tensor,
    dim: Ints | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean` over the same dimensions."""
    arguments = _spread_arguments(input, dim, unbiased, keepdim, correction)
    return _std(*arguments), input.mean(arguments[1], keepdim)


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
        return xp.count_nonzero(sizes, dims, keepdims=keepdim)
    if term_count(input.shape, dim) == 1:
        return sizes.sum(dims, keepdims=keepdim)
    return (sizes**order).sum(dims, keepdims=keepdim) ** (1 / order)


@derivative(_norm, "input")
def _(grad: Tensor, input: Tensor, result: Tensor, order: float, dim: Ints | None) -> Tensor:
    values = widened(input)
    grad, result = (with_kept_dims(widened(part), input.shape, dim) for part in (grad, result))
    if order == 2:
        return values * divide_or_zero(grad, result)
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


@composite("linalg")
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


@composite()
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of `input - other`."""
    return _norm(input - other, p, None, False)


@composite("functional")
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = (1,), eps: float = 1e-12) -> Tensor:
    """Divides by the norm along `dim`, or by `eps` if that is larger."""
    values = widened(input)
    return (values / _norm(values, p, dim, True).clamp_min(eps)).to(input.dtype)


@composite(inplace=True)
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


@composite("torch functional")
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine between vectors along `dim`, after broadcasting. No norm counts as less than `eps`."""
    result_type = _C.result_type([x1, x2])
    require_kind("cosine_similarity", result_type, "float")
    if eps < 0:
        raise RuntimeError(f"cosine_similarity needs an eps of 0 or more, but got {eps}")
    shape = _C.broadcast_shapes([x1.shape, x2.shape])
    first, second = (normalize(widened(x.to(result_type)).expand(shape), 2, dim, eps) for x in (x1, x2))
    return (first * second).sum(dim).to(result_type)


@composite("torch functional")
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of `x1 - x2 + eps` along the last dimension."""
    result_type = floating(_C.result_type([x1, x2])).to_real()
    return _norm(widened(x1) - widened(x2) + eps, p, -1, keepdim).to(result_type)


def _euclidean_by_product(x1: Tensor, x2: Tensor) -> Tensor:
    squares = (x1 * x1).sum(-1, True) + (x2 * x2).sum(-1).unsqueeze(-2) - 2 * (x1 @ x2.mT)
    coincide = squares <= 0
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0)


@composite("torch")
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _CDIST_MODES[0]) -> Tensor:
    """The distance from each row of `x1` to each row of `x2`.

    For `p=2` and more than 25 rows, the default mode uses a matrix product, which is quick but less exact.
    """
    if compute_mode not in _CDIST_MODES:
        raise ValueError(f"cdist: compute_mode must be one of {_CDIST_MODES}, but got {compute_mode!r}")
    if x1.ndim < 2 or x2.ndim < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            f"cdist needs rows of one length, but got shapes {tuple(x1.shape)}, {tuple(x2.shape)}"
        )
    if x1.dtype is not x2.dtype or not x1.is_floating_point():
        raise RuntimeError(
            f"cdist needs tensors of one floating-point type, but got {x1.dtype} and {x2.dtype}"
        )
    if not p >= 0:
        raise RuntimeError(f"cdist needs an order of 0 or more, but got p={p}")
    first, second = widened(x1), widened(x2)
    many = compute_mode == _CDIST_MODES[0] and max(x1.shape[-2], x2.shape[-2]) > _MOST_DIRECT_POINTS
    if p == 2 and (many or compute_mode == _CDIST_MODES[1]):
        return _euclidean_by_product(first, second).to(x1.dtype)
    order = p if x1.shape[-1] else 1  # rows of no length are zero apart in every norm
    rows = max(_MOST_DIFFERENCES // max(x2.numel(), 1), 1)
    blocks = [
        _norm(part.unsqueeze(-2) - second.unsqueeze(-3), order, -1, False) for part in first.split(rows, -2)
    ]
    return cat(blocks, -2).to(x1.dtype)


@composite("torch functional")
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The distance between each two rows, in the order of the upper triangle of `cdist(input, input)`."""
    if input.ndim != 2:
        raise RuntimeError(f"pdist needs a matrix, but got a tensor of shape {tuple(input.shape)}")
    rows, columns = triu_indices(len(input), len(input), 1, device=input.device)
    return cdist(input, input, p, _CDIST_MODES[2])[rows, columns]
