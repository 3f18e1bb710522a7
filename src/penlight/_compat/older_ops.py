"""Top-level functions that newer ones have replaced, and that older programs still call."""

from __future__ import annotations

from collections.abc import Sequence

import penlight
from penlight._core.tensor import Tensor


def nuclear_norm(
    input: Tensor, dim: Sequence[int] | bool = (-2, -1), keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The sum of a matrix's singular values. `dim` may be left out before `keepdim`."""
    if isinstance(dim, bool):
        return nuclear_norm(input, keepdim=dim, out=out)
    return penlight.linalg.matrix_norm(input, "nuc", dim, keepdim, out=out)


def frobenius_norm(
    input: Tensor, dim: int | Sequence[int], keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The root of the sum of squares along one or two dimensions."""
    if not isinstance(dim, int) and len(dim) > 2:
        raise RuntimeError(f"frobenius_norm takes one or two dimensions, not {len(dim)}; use vector_norm")
    return penlight.linalg.vector_norm(input, 2, dim, keepdim, out=out)


def batch_norm_update_stats(
    input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, momentum: float
) -> tuple[Tensor, Tensor]:
    """Each channel's mean and biased variance. The running statistics move as in `batch_norm`."""
    values = input.detach().transpose(0, 1).reshape(input.shape[1], -1)
    variance, mean = penlight.var_mean(values, 1, correction=0)
    moves = [
        (old, new) for old, new in ((running_mean, mean), (running_var, values.var(1))) if old is not None
    ]
    if any(old.shape != mean.shape for old, _ in moves):
        raise RuntimeError(f"the running statistics need one element for each of the {len(mean)} channels")
    for old, new in moves:
        old.detach().lerp_(new.to(old.dtype), momentum)
    return mean, variance


def _standard_gamma(input: Tensor, generator: penlight.Generator | None = None) -> Tensor:
    """Draws from gamma distributions of these shapes and of rate 1. Gradients reach the shapes."""
    from penlight.distributions._sampling import draw_log_gamma

    if not input.is_floating_point():
        raise NotImplementedError(f"the shapes must be floating-point numbers, not {input.dtype}")
    if not input.is_meta and not (input >= 0).all():
        raise RuntimeError("a gamma distribution's shape cannot be negative or NaN")
    return draw_log_gamma(input, generator).exp().to(input.dtype).clamp_min(penlight.finfo(input.dtype).tiny)
