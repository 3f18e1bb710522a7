"""The distributions of maxima, of lifetimes and of heavy tails."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions.combinators import TransformedDistribution
from penlight.distributions.distribution import NO_DIMS, Distribution, Shape
from penlight.distributions.gamma import Exponential
from penlight.distributions.location_scale import LocationScale, Uniform
from penlight.distributions.transforms import AffineTransform, ExpTransform, PowerTransform
from penlight.distributions.utils import Real, broadcast_all, euler_constant


class Gumbel(TransformedDistribution):
    """The limit of maxima, with the cdf `exp(-exp(-(x - loc) / scale))`."""

    arg_constraints = LocationScale.arg_constraints
    support = constraints.real

    def __init__(self, loc: Real, scale: Real, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast_all(loc, scale)
        limits, log = penlight.finfo(self.loc.dtype), ExpTransform().inv
        base = Uniform(penlight.full_like(self.loc, limits.tiny), 1 - limits.eps, validate_args=False)
        super().__init__(
            base, [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)], validate_args
        )

    mean = property(lambda self: self.loc + euler_constant * self.scale)
    mode = property(lambda self: self.loc)
    variance = property(lambda self: self.scale.square() * (math.pi**2 / 6))

    def log_prob(self, value: Tensor) -> Tensor:
        z = (self._checked(value) - self.loc) / self.scale
        return -z - (-z).exp() - self.scale.log()

    def entropy(self) -> Tensor:
        return self.scale.log() + 1 + euler_constant


class Weibull(TransformedDistribution):
    """A lifetime with the survival function `exp(-(x / scale) ** concentration)`."""

    arg_constraints = {"scale": constraints.positive, "concentration": constraints.positive}
    support = constraints.positive

    def __init__(self, scale: Real, concentration: Real, validate_args: bool | None = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        base = Exponential(penlight.ones_like(self.scale), validate_args=False)
        super().__init__(
            base, [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)], validate_args
        )

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    mean = property(lambda self: self._moment(1))
    mode = property(
        lambda self: self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration)
    )
    variance = property(lambda self: self._moment(2) - self.mean.square())

    def entropy(self) -> Tensor:
        return 1 + euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log()


class Pareto(TransformedDistribution):
    """A power law from `scale` up, with the survival function `(scale / x) ** alpha`."""

    arg_constraints = {"alpha": constraints.positive, "scale": constraints.positive}

    def __init__(self, scale: Real, alpha: Real, validate_args: bool | None = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        base = Exponential(self.alpha, validate_args=False)
        super().__init__(base, [ExpTransform(), AffineTransform(0, self.scale)], validate_args)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    mean = property(lambda self: self.scale * self.alpha / (self.alpha - 1).clamp(min=0))
    mode = property(lambda self: self.scale)
    variance = property(lambda self: self.mean.square() / self.alpha / (self.alpha - 2).clamp(min=0))

    def entropy(self) -> Tensor:
        return 1 + 1 / self.alpha + (self.scale / self.alpha).log()


class GeneralizedPareto(Distribution):
    """The excess over a threshold: heavy-tailed, exponential or bounded as `concentration` is +, 0 or -."""

    arg_constraints = {**LocationScale.arg_constraints, "concentration": constraints.real}
    has_rsample = True
    loc: Tensor
    scale: Tensor
    concentration: Tensor

    def __init__(
        self, loc: Real, scale: Real, concentration: Real, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = (self.loc - self.scale / self.concentration).where(self.concentration < 0, math.inf)
        return constraints.interval(self.loc, end)

    _nonzero = property(lambda self: self.concentration.where(self.concentration != 0, 1))
    mean = property(
        lambda self: self.loc + self.scale / (1 - self.concentration).where(self.concentration < 1, math.nan)
    )
    mode = property(lambda self: self.loc)

    @property
    def variance(self) -> Tensor:
        shape = self.concentration
        return (self.scale / (1 - shape)).square() / (1 - 2 * shape).where(shape < 0.5, math.nan)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.icdf(self.loc.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_survival_function(self, value: Tensor) -> Tensor:
        """The log-probability of more than `value`."""
        z, shape = (self._checked(value) - self.loc) / self.scale, self.concentration
        return -((shape * z).log1p() / self._nonzero).where(shape != 0, z - shape * z * z / 2)

    def log_cdf(self, value: Tensor) -> Tensor:
        """The log-probability of at most `value`."""
        return self.cdf(value).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        wait, shape = -(-value).log1p(), self.concentration
        z = ((shape * wait).expm1() / self._nonzero).where(shape != 0, wait + shape * wait * wait / 2)
        return self.loc + self.scale * z

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
