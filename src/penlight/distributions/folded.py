"""Symmetric distributions mapped to positive values: by `abs`, by `exp`, or onto the simplex."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions.combinators import TransformedDistribution, from_base
from penlight.distributions.location_scale import Cauchy, LocationScale, Normal
from penlight.distributions.transforms import AbsTransform, ExpTransform, StickBreakingTransform
from penlight.distributions.utils import Real


class _Half(TransformedDistribution):
    arg_constraints = {"scale": constraints.positive}
    support, has_rsample = constraints.nonnegative, True
    scale = from_base("scale")
    mode = property(lambda self: penlight.zeros_like(self.scale))
    _whole: type[LocationScale]

    def __init__(self, scale: Real, validate_args: bool | None = None) -> None:
        super().__init__(self._whole(0, scale, validate_args=False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.base_dist.log_prob(self._checked(value)) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, prob: Tensor) -> Tensor:
        return self.base_dist.icdf((1 + prob) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The absolute value of a `Normal(0, scale)`."""

    _whole = Normal
    mean = property(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = property(lambda self: self.scale.square() - self.mean.square())


class HalfCauchy(_Half):
    """The absolute value of a `Cauchy(0, scale)`."""

    _whole = Cauchy
    mean = variance = from_base("variance")  # both are infinite


class LogNormal(TransformedDistribution):
    """`exp` of a `Normal(loc, scale)`."""

    arg_constraints = Normal.arg_constraints
    support, has_rsample = constraints.positive, True
    loc, scale = from_base("loc"), from_base("scale")

    def __init__(self, loc: Real, scale: Real, validate_args: bool | None = None) -> None:
        super().__init__(Normal(loc, scale, validate_args=False), ExpTransform(), validate_args)

    mean = property(lambda self: (self.loc + self.base_dist.variance / 2).exp())
    mode = property(lambda self: (self.loc - self.base_dist.variance).exp())
    variance = property(lambda self: self.mean.square() * self.base_dist.variance.expm1())

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class LogisticNormal(TransformedDistribution):
    """n + 1 shares, from n normal numbers by `StickBreakingTransform`."""

    arg_constraints = Normal.arg_constraints
    support, has_rsample = constraints.simplex, True
    loc = property(lambda self: self.base_dist.base_dist.loc)
    scale = property(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Real, scale: Real, validate_args: bool | None = None) -> None:
        base = Normal(loc, scale, validate_args=False)
        super().__init__(
            base if base.batch_shape else base.expand([1]), StickBreakingTransform(), validate_args
        )
