"""Normal distributions of vectors."""

from __future__ import annotations

from typing import Any

import penlight
from penlight import Tensor, linalg
from penlight.distributions import constraints
from penlight.distributions.distribution import NO_DIMS, Distribution, Shape
from penlight.distributions.location_scale import LOG_ROOT_TAU
from penlight.distributions.utils import diagonal, lazy_property


def half_log_determinant(factor: Tensor) -> Tensor:
    """Of the matrix with this Cholesky factor."""
    return diagonal(factor).log().sum(-1)


def whitened_square(factor: Tensor, columns: Tensor) -> Tensor:
    """The sum of the squares of `inverse(factor) @ columns`. A factor is not copied for each sample."""
    if (extra := columns.ndim - factor.ndim) <= 0:
        return linalg.solve_triangular(factor, columns, upper=False).square().sum((-2, -1))
    samples, width = columns.shape[:extra], columns.shape[-1]
    side_by_side = columns.flatten(0, extra - 1).movedim(0, -2).flatten(-2)
    squares = linalg.solve_triangular(factor, side_by_side, upper=False).square().sum(-2)
    totals = squares.unflatten(-1, (samples.numel(), width)).sum(-1).movedim(-1, 0)
    return totals.reshape(*samples, *totals.shape[1:])


def _identity(like: Tensor) -> Tensor:
    return penlight.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _precision_to_scale_tril(P: Tensor) -> Tensor:
    """The inverse of an upper factor, which is a lower one read backwards."""
    upper = linalg.cholesky(P.flip(-2, -1)).flip(-2, -1)
    return linalg.solve_triangular(upper.mT, _identity(upper), upper=False)


def _batch_mahalanobis(bL: Tensor, bx: Tensor) -> Tensor:
    return whitened_square(bL, bx[..., None])


def _batch_mv(bmat: Tensor, bvec: Tensor) -> Tensor:
    return (bmat @ bvec[..., None]).squeeze(-1)


class WithCovariance(Distribution):
    """Has a covariance matrix in three forms, each computed from the factor when it is first read."""

    arg_constraints: Any = {
        "covariance_matrix": constraints.positive_definite,
        "precision_matrix": constraints.positive_definite,
        "scale_tril": constraints.lower_cholesky,
    }
    has_rsample = True
    _unbroadcasted_scale_tril: Any

    def _take_matrix(
        self, forms: Any, batch: Shape, event_dim: int, validate_args: bool | None, **others: Tensor
    ) -> None:
        """Takes the one of the three `forms` that is given, and parameters whose batch shape is `batch`."""
        given = [pair for pair in zip(WithCovariance.arg_constraints, forms) if pair[1] is not None]
        if len(given) != 1 or given[0][1].ndim < 2:
            raise ValueError(
                "give exactly one of covariance_matrix, precision_matrix and scale_tril, as a matrix"
            )
        ((name, matrix),) = given
        shape = penlight.broadcast_shapes(batch, matrix.shape[:-2])
        vars(self)[name] = matrix.expand(*shape, -1, -1)
        vars(self).update({key: x.expand((*shape, *x.shape[len(batch) :])) for key, x in others.items()})
        Distribution.__init__(self, shape, matrix.shape[-event_dim:], validate_args)
        if name == "precision_matrix":
            matrix = _precision_to_scale_tril(matrix)
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix

    def _for_batch(self, matrices: Tensor) -> Tensor:
        return matrices.expand(*self._batch_shape, -1, -1)

    @lazy_property
    def scale_tril(self) -> Tensor:
        """The lower Cholesky factor of the covariance matrix."""
        return self._for_batch(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        """The covariance matrix."""
        return self._for_batch(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        """The inverse of the covariance matrix."""
        return self._for_batch(penlight.cholesky_inverse(self._unbroadcasted_scale_tril))


class Gaussian(WithCovariance):
    """A subclass says how its covariance is stored, by `_half_log_det`, `_distance` and `_spread`."""

    support = constraints.real_vector
    mean = mode = property(lambda self: self.loc)
    loc: Tensor
    _half_log_det: Any

    def _distance(self, columns: Tensor) -> Tensor:
        """The sum of the columns' squared Mahalanobis lengths."""
        raise NotImplementedError

    def _spread(self, other: Gaussian) -> Tensor:
        """The mean squared Mahalanobis distance, under `other`, of this distribution from its mean."""
        raise NotImplementedError

    def log_prob(self, value: Tensor) -> Tensor:
        distance = self._distance((self._checked(value) - self.loc)[..., None])
        return -distance / 2 - self._half_log_det - self._event_shape[0] * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self._half_log_det + self._event_shape[0] * (LOG_ROOT_TAU + 0.5)).expand(self._batch_shape)


def _require_vector(loc: Tensor) -> None:
    if loc.ndim == 0:
        raise ValueError("loc needs a last dimension for the vector, but is 0-d")


class MultivariateNormal(Gaussian):
    """A normal vector with mean `loc`, and a covariance that is given in one of three forms."""

    arg_constraints = {"loc": constraints.real_vector, **WithCovariance.arg_constraints}

    def __init__(
        self,
        loc: Tensor,
        covariance_matrix: Tensor | None = None,
        precision_matrix: Tensor | None = None,
        scale_tril: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        _require_vector(loc)
        forms = covariance_matrix, precision_matrix, scale_tril
        self._take_matrix(forms, loc.shape[:-1], 1, validate_args, loc=loc)
        self.loc = self.loc.expand(self._batch_shape + self._event_shape)

    variance = property(lambda self: self._unbroadcasted_scale_tril.square().sum(-1).expand_as(self.loc))
    _half_log_det = property(lambda self: half_log_determinant(self._unbroadcasted_scale_tril))
    _precision_diagonal = property(lambda self: diagonal(self.precision_matrix))

    def _distance(self, columns: Tensor) -> Tensor:
        return whitened_square(self._unbroadcasted_scale_tril, columns)

    def _spread(self, other: Gaussian) -> Tensor:
        return other._distance(self._unbroadcasted_scale_tril)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(sample_shape)).normal_()
        return self.loc + (noise[..., None, :] @ self._unbroadcasted_scale_tril.mT).squeeze(-2)


class LowRankMultivariateNormal(Gaussian):
    """A normal vector whose covariance, `cov_factor @ cov_factor.mT + diag(cov_diag)`, is not formed."""

    arg_constraints = {
        "loc": constraints.real_vector,
        "cov_factor": constraints.independent(constraints.real, 2),
        "cov_diag": constraints.independent(constraints.positive, 1),
    }

    def __init__(
        self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: bool | None = None
    ) -> None:
        _require_vector(loc)
        shapes = [tuple(x.shape) for x in (loc, cov_factor, cov_diag)]
        if not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            raise ValueError(f"expected shapes (..., n), (..., n, rank) and (..., n), but got {shapes}")
        try:
            shape = penlight.broadcast_shapes(loc.shape, cov_factor.shape[:-1], cov_diag.shape)
        except RuntimeError:
            raise ValueError(f"the batch shapes of {shapes} do not broadcast") from None
        self.loc, self.cov_diag = loc.expand(shape), cov_diag.expand(shape)
        self.cov_factor = cov_factor.expand(*shape, -1)
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # By Woodbury's identity the precision is diag(1 / cov_diag) less `_correction.mT @ _correction`.
        self._factor, self._diagonal, scaled = cov_factor, cov_diag, (cov_factor / cov_diag[..., None]).mT
        capacitance = linalg.cholesky(scaled @ cov_factor + _identity(cov_factor))
        self._correction = linalg.solve_triangular(capacitance, scaled, upper=False)
        self._half_log_det = half_log_determinant(capacitance) + cov_diag.log().sum(-1) / 2

    variance = property(lambda self: self.cov_factor.square().sum(-1) + self.cov_diag)
    _unbroadcasted_cov_factor = property(lambda self: self._factor)
    _unbroadcasted_cov_diag = property(lambda self: self._diagonal)
    _precision_diagonal = property(lambda self: 1 / self._diagonal - self._correction.square().sum(-2))

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        return linalg.cholesky(self._factor @ self._factor.mT + self._diagonal.diag_embed())

    def _distance(self, columns: Tensor) -> Tensor:
        plain = (columns.square() / self._diagonal[..., None]).sum((-2, -1))
        return plain - (self._correction @ columns).square().sum((-2, -1))

    def _spread(self, other: Any) -> Tensor:
        return other._distance(self._factor) + (other._precision_diagonal * self._diagonal).sum(-1)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        shape = self._extended_shape(sample_shape)
        shared = self.loc.new_empty(*shape[:-1], 1, self._factor.shape[-1]).normal_()
        own = self.loc.new_empty(shape).normal_()
        return self.loc + (shared @ self._factor.mT).squeeze(-2) + own * self._diagonal.sqrt()
