"""The gamma distribution, its special cases, and its reciprocal and ratios."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions._sampling import draw_log_gamma
from penlight.distributions.combinators import TransformedDistribution, from_base
from penlight.distributions.distribution import NO_DIMS, Distribution, ExponentialFamily, Shape
from penlight.distributions.transforms import PowerTransform
from penlight.distributions.utils import Real, log_beta


def _positive(logs: Tensor, dtype: penlight.dtype) -> Tensor:
    """Samples from their logarithms, kept above 0."""
    return logs.exp().to(dtype).clamp(min=penlight.finfo(dtype).tiny)


class Exponential(ExponentialFamily):
    """The wait for an event that comes `rate` times in unit time."""

    arg_constraints = {"rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    rate: Tensor

    def __init__(self, rate: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    mean = stddev = property(lambda self: 1 / self.rate)
    mode = property(lambda self: penlight.zeros_like(self.rate))
    variance = property(lambda self: self.mean.square())

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.rate.new_empty(self._extended_shape(sample_shape)).exponential_() / self.rate

    _natural_params = property(lambda self: (-self.rate,))

    def _log_normalizer(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return -(-x).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self._checked(value) * self.rate

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self._checked(value) * self.rate).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return (-value).log1p() / -self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(ExponentialFamily):
    """A density in proportion to `x ** (concentration - 1) * exp(-rate * x)`."""

    arg_constraints: Any = {"concentration": constraints.positive, "rate": constraints.positive}
    support = constraints.nonnegative
    has_rsample = True
    concentration: Tensor
    rate: Tensor

    def __init__(self, concentration: Real, rate: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, concentration=concentration, rate=rate)

    mean = property(lambda self: self.concentration / self.rate)
    mode = property(lambda self: (self.concentration - 1).clamp(min=0) / self.rate)
    variance = property(lambda self: self.mean / self.rate)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        logs = draw_log_gamma(self.concentration.expand(self._extended_shape(sample_shape)))
        return _positive(logs - self.rate.log(), self.concentration.dtype)

    _natural_params = property(lambda self: (self.concentration - 1, -self.rate))

    def _log_normalizer(self, x: Tensor, y: Tensor) -> Tensor:  # type: ignore[override]
        return (x + 1).lgamma() - (x + 1) * (-y).log()

    def log_prob(self, value: Tensor) -> Tensor:
        place = value.device if isinstance(value, Tensor) else self.rate.device
        shape, value = self.concentration, self._checked(penlight.as_tensor(value, self.rate.dtype, place))
        return (shape - 1).xlogy(value) - self.rate * value + shape * self.rate.log() - shape.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return penlight.special.gammainc(self.concentration, self._checked(value) * self.rate)

    def entropy(self) -> Tensor:
        shape = self.concentration
        return shape + shape.lgamma() - (shape - 1) * shape.digamma() - self.rate.log()


class Chi2(Gamma):
    """The sum of the squares of `df` standard normal numbers."""

    arg_constraints = {"df": constraints.positive}

    def __init__(self, df: Real, validate_args: bool | None = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)

    df = property(lambda self: 2 * self.concentration)

    def _expanded(self, name: str, value: Any, batch_shape: penlight.Size) -> Any:
        return value.expand(batch_shape) if name in Gamma.arg_constraints else value


class InverseGamma(TransformedDistribution):
    """The reciprocal of a `Gamma` with the same parameters."""

    arg_constraints = Gamma.arg_constraints
    support, has_rsample = constraints.positive, True
    concentration, rate = from_base("concentration"), from_base("rate")

    def __init__(self, concentration: Real, rate: Real, validate_args: bool | None = None) -> None:
        base = Gamma(concentration, rate, validate_args=False)
        super().__init__(base, PowerTransform(base.rate.new_tensor(-1)), validate_args)

    mean = property(
        lambda self: (self.rate / (self.concentration - 1)).where(self.concentration > 1, math.inf)
    )
    mode = property(lambda self: self.rate / (self.concentration + 1))

    @property
    def variance(self) -> Tensor:
        return (self.mean.square() / (self.concentration - 2)).where(self.concentration > 2, math.inf)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - 2 * (self.concentration.digamma() - self.rate.log())


class FisherSnedecor(Distribution):
    """The F distribution: the ratio of two `Chi2` numbers, each over its degrees of freedom."""

    arg_constraints = {"df1": constraints.positive, "df2": constraints.positive}
    support, has_rsample = constraints.positive, True
    df1: Tensor
    df2: Tensor

    def __init__(self, df1: Real, df2: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, df1=df1, df2=df2)

    mean = property(lambda self: self.df2 / (self.df2 - 2).where(self.df2 > 2, math.nan))
    mode = property(lambda self: ((1 - 2 / self.df1) / (1 + 2 / self.df2)).where(self.df1 > 2, math.nan))

    @property
    def variance(self) -> Tensor:
        spread = 2 * (self.df1 + self.df2 - 2) / (self.df1 * (self.df2 - 4).where(self.df2 > 4, math.nan))
        return self.mean.square() * spread

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        shape = self._extended_shape(sample_shape)
        upper, lower = (draw_log_gamma((df / 2).expand(shape)) - df.log() for df in (self.df1, self.df2))
        return _positive(upper - lower, self.df1.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, odds = self.df1 / 2, self.df2 / 2, self._checked(value) * self.df1 / self.df2
        return a * odds.log() - (a + b) * odds.log1p() - value.log() - log_beta(a, b)
