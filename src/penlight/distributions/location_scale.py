"""Distributions that are a standard one, stretched by `scale` and moved by `loc`."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions._sampling import draw_log_gamma
from penlight.distributions.distribution import NO_DIMS, Distribution, ExponentialFamily, Shape
from penlight.distributions.utils import Real, log_beta

LOG_ROOT_TAU = math.log(math.tau) / 2


class LocationScale(Distribution):
    """A subclass describes the standard distribution by the names that start with `_standard`."""

    arg_constraints: Any = {"loc": constraints.real, "scale": constraints.positive}
    support: Any = constraints.real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    _standard_variance: Any
    _standard_entropy: Any

    def __init__(self, loc: Real, scale: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, scale=scale)

    def _standard_sample(self, empty: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def _standard_cdf(self, z: Tensor) -> Tensor:
        self._lacks("cdf()")

    def _standard_icdf(self, probability: Tensor) -> Tensor:
        self._lacks("icdf()")

    def _standardized(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def _empty(self, sample_shape: Shape) -> Tensor:
        return self.loc.new_empty(self._extended_shape(sample_shape))

    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: self.scale.square() * self._standard_variance)
    stddev = property(lambda self: self.scale * self._standard_variance**0.5)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.loc + self.scale * self._standard_sample(self._empty(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._standard_log_prob(self._standardized(value)) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard_cdf(self._standardized(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._standard_icdf(value)

    def entropy(self) -> Tensor:
        return self.scale.log() + self._standard_entropy


class Normal(LocationScale, ExponentialFamily):
    """The Gaussian with mean `loc` and standard deviation `scale`."""

    _standard_variance, _standard_entropy = 1, LOG_ROOT_TAU + 0.5
    stddev = property(lambda self: self.scale)
    _natural_params = property(lambda self: (self.loc / self.variance, -0.5 / self.variance))

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return (-math.pi / y).log() / 2 - x.square() / (4 * y)

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        with penlight.no_grad():
            return LocationScale.rsample(self, sample_shape)  # a subclass's own rsample plays no part

    def _standard_sample(self, empty: Tensor) -> Tensor:
        return empty.normal_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return z.square() * -0.5 - LOG_ROOT_TAU

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return (z * -math.sqrt(0.5)).erfc() / 2

    def _standard_icdf(self, probability: Tensor) -> Tensor:
        return penlight.special.ndtri(probability)


class Laplace(LocationScale):
    """A density in proportion to `exp(-|x - loc| / scale)`."""

    _standard_variance, _standard_entropy = 2, 1 + math.log(2)

    @staticmethod
    def _from_centred(uniform: Tensor) -> Tensor:
        side = penlight.where(uniform < 0, 1, -1)
        return side * (side * uniform).log1p()

    def _standard_sample(self, empty: Tensor) -> Tensor:
        return self._from_centred(empty.uniform_(penlight.finfo(empty.dtype).eps - 1, 1))

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.abs() - math.log(2)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        tail = z.where(z < 0, -z).exp() / 2
        return tail.where(z < 0, 1 - tail)

    def _standard_icdf(self, probability: Tensor) -> Tensor:
        return self._from_centred(2 * probability - 1)


class Cauchy(LocationScale):
    """A density in proportion to `1 / (scale² + (x - loc)²)`. It has no mean."""

    _standard_variance, _standard_entropy = math.inf, math.log(4 * math.pi)
    mean = property(lambda self: penlight.full_like(self.loc, math.nan))

    def _standard_sample(self, empty: Tensor) -> Tensor:
        return empty.cauchy_()

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -z.square().log1p() - math.log(math.pi)

    def _standard_cdf(self, z: Tensor) -> Tensor:
        return z.atan() / math.pi + 0.5

    def _standard_icdf(self, probability: Tensor) -> Tensor:
        return ((probability - 0.5) * math.pi).tan()


class StudentT(LocationScale):
    """Student's t with `df` degrees of freedom."""

    arg_constraints = {"df": constraints.positive, **LocationScale.arg_constraints}
    df: Tensor

    def __init__(
        self, df: Real, loc: Real = 0.0, scale: Real = 1.0, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, df=df, loc=loc, scale=scale)

    mean = property(lambda self: self.loc.where(self.df > 1, math.nan))

    @property
    def _standard_variance(self) -> Tensor:
        finite = self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    @property
    def _log_width(self) -> Tensor:
        return self.df.log() / 2 + log_beta(self.df / 2, self.df.new_tensor(0.5))

    @property
    def _standard_entropy(self) -> Tensor:
        power = (self.df + 1) / 2
        return self._log_width + power * (power.digamma() - (self.df / 2).digamma())

    def _standard_sample(self, empty: Tensor) -> Tensor:
        half = (self.df / 2).expand_as(empty)
        return empty.normal_() * ((half.log() - draw_log_gamma(half)) / 2).exp().to(empty.dtype)

    def _standard_log_prob(self, z: Tensor) -> Tensor:
        return -(self.df + 1) / 2 * (z.square() / self.df).log1p() - self._log_width


class Uniform(Distribution):
    """Equal density from `low` up to `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor

    def __init__(self, low: Real, high: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, low=low, high=high)

    @property
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    _width = property(lambda self: self.high - self.low)
    mean = property(lambda self: (self.low + self.high) / 2)
    mode = property(lambda self: penlight.full_like(self.high, math.nan))
    variance = property(lambda self: self._width.square() / 12)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return Uniform.icdf(self, self.low.new_empty(self._extended_shape(sample_shape)).uniform_())

    def log_prob(self, value: Tensor) -> Tensor:
        return (-self._width.log()).where((self._checked(value) >= self.low) & (value < self.high), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / self._width).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + value * self._width

    def entropy(self) -> Tensor:
        return self._width.log()
