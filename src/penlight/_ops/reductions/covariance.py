"""Covariances and correlations. Each row of the input is a variable, and each column an observation."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import floating, require_kind, widened
from penlight._ops.shape.complex_views import view_as_complex, view_as_real


def _check_weights(name: str, weights: Tensor, kinds: str, count: int) -> None:
    require_kind(f"cov's {name}", weights.dtype, kinds, RuntimeError)
    if weights.ndim > 1 or weights.numel() != count:
        raise RuntimeError(f"cov needs {name} for {count} observations, but got shape {tuple(weights.shape)}")
    if not weights.is_meta and (weights < 0).any():
        raise RuntimeError(f"cov needs {name} of 0 or more")


@composite()
def cov(
    input: Tensor, *, correction: int = 1, fweights: Tensor | None = None, aweights: Tensor | None = None
) -> Tensor:
    """The covariance of each pair of rows. `fweights` repeat observations, and `aweights` rate them."""
    if input.ndim > 2:
        raise RuntimeError(f"cov needs at most two dimensions, but the shape is {tuple(input.shape)}")
    require_kind("cov", input.dtype, "int float complex")
    rows = input if input.ndim == 2 else input.reshape(1, input.numel())
    result_type = floating(input.dtype if aweights is None else _C.result_type([rows, aweights]))
    rows = widened(rows.to(result_type))
    weights = rows.new_ones(rows.shape[1], dtype=rows.dtype.to_real())
    for name, given, kinds in (("fweights", fweights, "int"), ("aweights", aweights, "float")):
        if given is not None:
            _check_weights(name, given, kinds, len(weights))
            weights = weights * given
    total = weights.sum()
    if len(weights) and not total.is_meta and total == 0:
        raise RuntimeError("cov needs weights that are not all zero")
    freedom = total - correction * (1 if aweights is None else (weights * aweights).sum() / total)
    if not freedom.is_meta and freedom <= 0:
        import warnings

        warnings.warn(f"cov: a correction of {correction} leaves no degrees of freedom", stacklevel=2)
    centred = rows - (rows * weights).sum(1, True) / total
    return ((centred * weights) @ centred.mH / freedom.clamp_min(0)).squeeze().to(result_type)


@composite()
def corrcoef(input: Tensor) -> Tensor:
    """Pearson's correlation of each pair of rows."""
    covariances = cov(widened(input))
    if not covariances.ndim:
        return (covariances / covariances).to(floating(input.dtype))
    deviations = covariances.diagonal().real.sqrt()
    ratios = covariances / deviations.unsqueeze(1) / deviations
    if ratios.is_complex():
        return view_as_complex(view_as_real(ratios).clamp(-1, 1))
    return ratios.clamp(-1, 1).to(floating(input.dtype))
