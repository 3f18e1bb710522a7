"""Distributions of covariance and correlation matrices."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor, linalg
from penlight._dispatch.levels import all_slices
from penlight.distributions import constraints
from penlight.distributions._sampling import draw_log_gamma
from penlight.distributions.distribution import NO_DIMS, Distribution, Shape
from penlight.distributions.multivariate_normal import WithCovariance, half_log_determinant, whitened_square
from penlight.distributions.utils import Real, broadcast_all, diagonal


def _bartlett_factor(half_degrees: Tensor, sample_shape: Shape) -> Tensor:
    """Standard normal numbers below the diagonal, and on it the roots of chi-squared ones."""
    shape, dtype = (*sample_shape, *half_degrees.shape), half_degrees.dtype
    roots = ((draw_log_gamma(half_degrees.expand(shape)) + math.log(2)) / 2).exp().to(dtype)
    below = half_degrees.new_empty(*shape, shape[-1]).normal_().tril(-1)
    return below + roots.clamp(min=penlight.finfo(dtype).tiny ** 0.5).diag_embed()


def _row_numbers(size: int, like: Tensor) -> Tensor:
    return penlight.arange(size, dtype=like.dtype, device=like.device)


class Wishart(WithCovariance):
    """The sum of the outer products of `df` normal vectors that have this covariance."""

    support = constraints.positive_definite
    df: Tensor

    def __init__(
        self,
        df: Real,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        forms = covariance_matrix, precision_matrix, scale_tril
        like = next((form for form in forms if form is not None), None)
        df = penlight.as_tensor(df) if like is None else penlight.as_tensor(df, like.dtype, like.device)
        self._take_matrix(forms, df.shape, 2, validate_args, df=df)
        if not df.is_meta and all_slices(df <= self._size - 1).any():
            raise ValueError(f"Wishart: df must be above {self._size - 1} for this size, but is {df}")

    @property
    def arg_constraints(self) -> dict[str, Any]:
        return {**WithCovariance.arg_constraints, "df": constraints.greater_than(self._size - 1)}

    _size = property(lambda self: self.event_shape[-1])
    _half_degrees = property(lambda self: (self.df[..., None] - _row_numbers(self._size, self.df)) / 2)
    _log_det = property(
        lambda self: 2 * half_log_determinant(self._unbroadcasted_scale_tril) + self._size * math.log(2)
    )
    _mean_log_det = property(lambda self: self._half_degrees.digamma().sum(-1) + self._log_det)
    mean = property(lambda self: self.df[..., None, None] * self.covariance_matrix)

    @property
    def mode(self) -> Tensor:
        excess = self.df - self._size - 1
        return excess.where(excess > 0, math.nan)[..., None, None] * self.covariance_matrix

    @property
    def variance(self) -> Tensor:
        matrix, variances = self.covariance_matrix, diagonal(self.covariance_matrix)
        return self.df[..., None, None] * (matrix.square() + variances[..., None] * variances[..., None, :])

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        factor = self._unbroadcasted_scale_tril @ _bartlett_factor(self._half_degrees, sample_shape)
        return factor @ factor.mT

    def _log_density(self, log_det: Tensor, factor: Tensor) -> Tensor:
        """At a matrix with this Cholesky factor. It is linear in the matrix and in its `log_det`."""
        trace = whitened_square(self._unbroadcasted_scale_tril, factor)
        volume = self.df / 2 * self._log_det + (self.df / 2).mvlgamma(self._size)
        return (self.df - self._size - 1) / 2 * log_det - trace / 2 - volume

    def _cross_entropy(self, other: Wishart) -> Tensor:
        return -other._log_density(self._mean_log_det, self.df.sqrt()[..., None, None] * self.scale_tril)

    def log_prob(self, value: Tensor) -> Tensor:
        factor = linalg.cholesky(self._checked(value))
        return self._log_density(2 * half_log_determinant(factor), factor)

    def entropy(self) -> Tensor:
        return self._cross_entropy(self)


class LKJCholesky(Distribution):
    """The Cholesky factor of a correlation matrix whose density is as `det ** (concentration - 1)`."""

    arg_constraints = {"concentration": constraints.positive}
    support = constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Real = 1.0, validate_args: bool | None = None) -> None:
        if dim < 2:
            raise ValueError(f"a correlation matrix has a size of at least 2, not {dim}")
        self.dim, (self.concentration,) = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    @property
    def _half_degrees(self) -> Tensor:
        """Those of the Wishart matrix whose correlations have this distribution."""
        return self.concentration[..., None] + _row_numbers(self.dim, self.concentration).flip(0) / 2

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        factor = _bartlett_factor(self._half_degrees.detach(), sample_shape)
        return factor / factor.norm(dim=-1, keepdim=True)

    def log_prob(self, value: Tensor) -> Tensor:
        half, rows = self._half_degrees, _row_numbers(self.dim, self.concentration)
        volumes = rows / 2 * math.log(math.pi) + half.lgamma() - half[..., :1].lgamma()
        return ((2 * half - 2) * diagonal(self._checked(value)).log() - volumes)[..., 1:].sum(-1)
