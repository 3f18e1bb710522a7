"""Reductions and normalisations over the elements where `mask` is true. The others may hold anything."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, nan
from typing import Any

import penlight
from penlight import Tensor
from penlight._names.discovery import explain_gaps

__all__ = [
    *("amax", "amin", "argmax", "argmin", "cumprod", "cumsum", "log_softmax", "logaddexp", "logsumexp"),
    *("mean", "median", "norm", "normalize", "prod", "softmax", "softmin", "std", "sum", "var"),
]

Function = Callable[..., Tensor]


def _filled(input: Tensor, mask: Tensor | None, neutral: float, dtype: Any = None) -> Tensor:
    """With `neutral` in place of the hidden elements. Integers take their nearest value to an infinity."""
    if input.layout is not penlight.strided:
        raise NotImplementedError("penlight's masked functions take dense tensors; call to_dense() first")
    input = input if dtype is None else input.to(dtype)
    if abs(neutral) == inf and not (input.is_floating_point() or input.is_complex()):
        limits = (
            (0, 1)
            if input.dtype is penlight.bool
            else (penlight.iinfo(input.dtype).min, penlight.iinfo(input.dtype).max)
        )
        neutral = limits[neutral > 0]
    return input if mask is None else input.masked_fill(~mask.bool().broadcast_to(input.shape), neutral)


def _dims(input: Tensor, dim: Any) -> tuple[int, ...]:
    return (dim,) if isinstance(dim, int) else tuple(dim or range(input.ndim)) or (0,)


def _named(name: str, function: Function) -> Function:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`{name}` of the elements where `mask` is true."
    return function


def _reduction(name: str, neutral: float, reduce: Function | None = None) -> Function:
    def function(
        input: Tensor,
        dim: Any = None,
        *,
        keepdim: bool = False,
        dtype: Any = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        filled, dims = (
            _filled(input, mask, neutral, dtype),
            dim if name.startswith("arg") else _dims(input, dim),
        )
        result = (reduce or getattr(penlight, name))(filled, dims, bool(keepdim))
        return result if dtype is None else result.to(dtype)

    return _named(name, function)


def _along(name: str, neutral: float, apply: Function) -> Function:
    def function(input: Tensor, dim: int, *, dtype: Any = None, mask: Tensor | None = None) -> Tensor:
        return apply(_filled(input, mask, neutral, dtype), dim, dtype=dtype or input.dtype)

    return _named(name, function)


def _product(input: Tensor, dims: tuple[int, ...], keepdim: bool) -> Tensor:
    for dim in dims:
        input = input.prod(dim, keepdim=True)
    return input if keepdim else input.squeeze(dims)


sum, prod = _reduction("sum", 0), _reduction("prod", 1, _product)
amax, amin = _reduction("amax", -inf), _reduction("amin", inf)
argmax, argmin = _reduction("argmax", -inf), _reduction("argmin", inf)
logsumexp = _reduction("logsumexp", -inf)
cumsum, cumprod = _along("cumsum", 0, penlight.cumsum), _along("cumprod", 1, penlight.cumprod)
softmax, log_softmax = (
    _along("softmax", -inf, penlight.softmax),
    _along("log_softmax", -inf, penlight.log_softmax),
)
softmin = _along("softmin", inf, lambda input, dim, dtype: (-input).softmax(dim, dtype=dtype))


def _count(input: Tensor, dim: Any, keepdim: bool, mask: Tensor | None) -> Tensor:
    return sum(input.new_ones((), dtype=penlight.int64).expand(input.shape), dim, keepdim=keepdim, mask=mask)


def mean(
    input: Tensor, dim: Any = None, *, keepdim: bool = False, dtype: Any = None, mask: Tensor | None = None
) -> Tensor:
    """The mean of the elements where `mask` is true, or NaN if there are none."""
    dtype = dtype or input.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        raise ValueError(f"a mean needs a floating-point or complex dtype, not {dtype}")
    wide = penlight.promote_types(dtype, penlight.float32)
    return (sum(input, dim, keepdim=keepdim, dtype=wide, mask=mask) / _count(input, dim, keepdim, mask)).to(
        dtype
    )


def var(
    input: Tensor,
    dim: Any = None,
    unbiased: bool | None = None,
    *,
    correction: float | None = None,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The variance of the elements where `mask` is true. By default the divisor is their count less 1."""
    if unbiased is not None and correction is not None:
        raise AssertionError("a variance takes unbiased or correction, not both")
    lost = int(unbiased is not False) if correction is None else correction
    wide = penlight.promote_types(dtype or input.dtype, penlight.float32)
    centred = _filled(input - mean(input, dim, keepdim=True, dtype=wide, mask=mask), mask, 0)
    total = sum((centred * centred.conj()).real, dim, keepdim=keepdim)
    result = total / (_count(input, dim, keepdim, mask) - lost).clamp(min=0)
    return result.to(dtype or (input.dtype if input.is_floating_point() else result.dtype))


def std(input: Tensor, *args: Any, **options: Any) -> Tensor:
    """The square root of `var`, with the same arguments."""
    return var(input, *args, **options).sqrt()


def median(
    input: Tensor, dim: int = -1, *, keepdim: bool = False, dtype: Any = None, mask: Tensor | None = None
) -> Tensor:
    """The lower median of the elements where `mask` is true, or NaN if there are none."""
    input = input.to(dtype or input.dtype)
    if input.is_floating_point():
        return _filled(input, mask, nan).nanmedian(dim, keepdim).values
    counts = _count(input, dim, True, mask)
    if not counts.all():
        raise ValueError(f"no element is shown, and {input.dtype} has no NaN for their median")
    result = _filled(input, mask, inf).sort(dim).values.gather(dim, (counts - 1) // 2)
    return result if keepdim else result.squeeze(dim)


def norm(
    input: Tensor,
    ord: float | None = 2.0,
    dim: Any = None,
    *,
    keepdim: bool = False,
    dtype: Any = None,
    mask: Tensor | None = None,
) -> Tensor:
    """The vector norm of the elements where `mask` is true."""
    ord = 2.0 if ord is None else ord
    filled = _filled(input, mask, inf if ord < 0 else 0, dtype)
    return penlight.linalg.vector_norm(filled, ord, _dims(input, dim), bool(keepdim))


def normalize(
    input: Tensor, ord: float, dim: int, *, eps: float = 1e-12, dtype: Any = None, mask: Tensor | None = None
) -> Tensor:
    """The elements where `mask` is true over their norm, and zeros elsewhere."""
    return _filled(input, mask, 0, dtype) / norm(input, ord, dim, keepdim=True, dtype=dtype, mask=mask).clamp(
        min=eps
    )


def logaddexp(
    input: Tensor,
    other: Tensor,
    *,
    dtype: Any = None,
    input_mask: Tensor | None = None,
    other_mask: Tensor | None = None,
) -> Tensor:
    """`logaddexp`, where a hidden element adds nothing."""
    return _filled(input, input_mask, -inf, dtype).logaddexp(_filled(other, other_mask, -inf, dtype))


explain_gaps(__name__)
