"""Distributions on the unit interval and on the simplex."""

from __future__ import annotations

import math
from collections.abc import Callable

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions._chances import WithChances, either
from penlight.distributions._sampling import draw_log_gamma
from penlight.distributions.combinators import TransformedDistribution
from penlight.distributions.distribution import NO_DIMS, ExponentialFamily, Shape
from penlight.distributions.location_scale import Uniform
from penlight.distributions.transforms import AffineTransform, PowerTransform
from penlight.distributions.utils import (
    Real,
    broadcast_all,
    clamp_probs,
    euler_constant,
    inside_unit,
    log_beta,
)

_TWO_CONCENTRATIONS = {"concentration1": constraints.positive, "concentration0": constraints.positive}


class Dirichlet(ExponentialFamily):
    """Shares that sum to one, with a density in proportion to `prod(x ** (concentration - 1))`."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support, has_rsample = constraints.simplex, True

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        if concentration.ndim == 0:
            raise ValueError("concentration needs a last dimension for the shares, but is 0-d")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    _total = property(lambda self: self.concentration.sum(-1, keepdim=True))
    _mean_log = property(lambda self: self.concentration.digamma() - self._total.digamma())
    _log_volume = property(lambda self: self.concentration.lgamma().sum(-1) - self._total[..., 0].lgamma())
    mean = property(lambda self: self.concentration / self._total)
    variance = property(lambda self: self.mean * (1 - self.mean) / (self._total + 1))

    @property
    def mode(self) -> Tensor:
        """Where every concentration is below 1 each corner is a peak, and this is the first."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = penlight.arange(excess.shape[-1], device=excess.device) == 0
        return corner.where((self.concentration < 1).all(-1, keepdim=True), excess / excess.sum(-1, True))

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        logs = draw_log_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return inside_unit(logs.softmax(-1).to(self.concentration.dtype))

    _natural_params = property(lambda self: (self.concentration,))

    def _log_normalizer(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return x.lgamma().sum(-1) - x.sum(-1).lgamma()

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_volume

    def entropy(self) -> Tensor:
        return self._log_volume - ((self.concentration - 1) * self._mean_log).sum(-1)


class Beta(ExponentialFamily):
    """A density in proportion to `x ** (concentration1 - 1) * (1 - x) ** (concentration0 - 1)`."""

    arg_constraints = _TWO_CONCENTRATIONS
    support, has_rsample = constraints.unit_interval, True

    def __init__(self, concentration1: Real, concentration0: Real, validate_args: bool | None = None) -> None:
        self._dirichlet = Dirichlet(penlight.stack(broadcast_all(concentration1, concentration0), -1), False)
        super().__init__(self._dirichlet.batch_shape, (), validate_args)

    concentration1 = property(lambda self: self._dirichlet.concentration[..., 0])
    concentration0 = property(lambda self: self._dirichlet.concentration[..., 1])
    mean = property(lambda self: self._dirichlet.mean[..., 0])
    mode = property(lambda self: self._dirichlet.mode[..., 0])
    variance = property(lambda self: self._dirichlet.variance[..., 0])

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self._dirichlet.rsample(sample_shape)[..., 0]

    _natural_params = property(lambda self: (self.concentration1, self.concentration0))

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return log_beta(x, y)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._dirichlet.log_prob(penlight.stack([self._checked(value), 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._dirichlet.entropy()


class Kumaraswamy(TransformedDistribution):
    """Like `Beta`, with the closed-form cdf `1 - (1 - x ** concentration1) ** concentration0`."""

    arg_constraints = _TWO_CONCENTRATIONS
    support, has_rsample = constraints.unit_interval, True

    def __init__(self, concentration1: Real, concentration0: Real, validate_args: bool | None = None) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        base = Uniform(penlight.zeros_like(a), 1, validate_args=False)
        super().__init__(
            base, [PowerTransform(1 / b), AffineTransform(1, -1), PowerTransform(1 / a)], validate_args
        )

    def _moment(self, order: int) -> Tensor:
        return self.concentration0 * log_beta(1 + order / self.concentration1, self.concentration0).exp()

    mean = property(lambda self: self._moment(1))
    variance = property(lambda self: self._moment(2) - self.mean.square())

    @property
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), math.nan)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (
            (a * b).log() + (a - 1).xlogy(self._checked(value)) + penlight.special.xlog1py(b - 1, -(value**a))
        )

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return 1 - 1 / b + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()


class ContinuousBernoulli(WithChances, ExponentialFamily):
    """A density on the unit interval in proportion to `exp(logits * x)`.

    Between the `lims` of `probs`, where the closed forms cancel, it uses their series.
    """

    support, has_rsample = constraints.unit_interval, True

    def __init__(
        self,
        probs: Real | None = None,
        logits: Real | None = None,
        lims: tuple[float, float] = (0.499, 0.501),
        validate_args: bool | None = None,
    ) -> None:
        self._lims = lims
        self._take(validate_args, **either(probs, logits))
        if probs is not None:
            vars(self)["probs"] = clamp_probs(self.probs)

    def _either_form(self, closed: Callable[[Tensor], Tensor], series: Callable[[Tensor], Tensor]) -> Tensor:
        """Evaluates a function of the logits in float64, with neither form in the other's range."""
        near = (self.probs > self._lims[0]) & (self.probs <= self._lims[1])
        slope = self.logits.double()
        return series(slope.where(near, 0)).where(near, closed(slope.where(~near, 1))).to(self.logits.dtype)

    @property
    def _log_volume(self) -> Tensor:
        return self._either_form(
            lambda s: s.clamp(min=0) + (-(-s.abs()).expm1() / s.abs()).log(),
            lambda s: s / 2 + s**2 / 24 - s**4 / 2880,
        )

    @property
    def mean(self) -> Tensor:
        return self._either_form(
            lambda s: 0.5 + 0.5 / (s / 2).tanh() - 1 / s, lambda s: 0.5 + s / 12 - s**3 / 720
        )

    @property
    def variance(self) -> Tensor:
        return self._either_form(
            lambda s: s**-2 - ((s / 2).tanh() ** -2 - 1) / 4, lambda s: 1 / 12 - s**2 / 240 + s**4 / 6048
        )

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        with penlight.no_grad():
            return ContinuousBernoulli.rsample(self, sample_shape)  # a subclass's own plays no part

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.icdf(self._param.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return self._checked(value) * self.logits - self._log_volume

    def cdf(self, value: Tensor) -> Tensor:
        x = self._checked(value).clamp(0, 1)
        return self._either_form(
            lambda s: (s.clamp(min=0) * (x - 1)).exp() * (-s.abs() * x).expm1() / (-s.abs()).expm1(),
            lambda s: x + x * (x - 1) * (s / 2 + s**2 * (2 * x - 1) / 12),
        )

    def icdf(self, value: Tensor) -> Tensor:
        def closed(s: Tensor) -> Tensor:
            from_the_peak = (penlight.where(s < 0, value, 1 - value) * (-s.abs()).expm1()).log1p() / -s.abs()
            return from_the_peak.where(s < 0, 1 - from_the_peak)

        return self._either_form(
            closed, lambda s: value + value * (1 - value) * (s / 2 + s**2 * (1 - 2 * value) / 6)
        )

    def entropy(self) -> Tensor:
        return self._log_volume - self.mean * self.logits
