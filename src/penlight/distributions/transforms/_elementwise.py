"""Transforms that map each element by itself."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions.transforms._base import Shape, Transform
from penlight.distributions.utils import Real, _sum_rightmost, broadcast_all, inside_unit, log_sigmoid


class _Rising(Transform):
    domain: Any = constraints.real
    bijective, sign = True, 1
    _compared: tuple[str, ...] = ()


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`1 / (1 + exp(-x))`, kept strictly between 0 and 1."""

    codomain = constraints.unit_interval

    def _call(self, x: Tensor) -> Tensor:
        return _clipped_sigmoid(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x) + log_sigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain = constraints.positive

    def _call(self, x: Tensor) -> Tensor:
        return -log_sigmoid(-x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return log_sigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. Results round to -1 or 1 early, so use `cache_size=1` to score samples."""

    codomain = constraints.interval(-1.0, 1.0)

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + log_sigmoid(2 * x) + log_sigmoid(-2 * x)  # tanh(x) is 2 sigmoid(2x) - 1


class CumulativeDistributionTransform(_Rising):
    """A distribution's `cdf`."""

    codomain = constraints.unit_interval
    _compared = ("distribution",)

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution, self.domain = distribution, distribution.support

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)


class AbsTransform(Transform):
    """`|x|`."""

    domain, codomain = constraints.real, constraints.positive
    _compared = ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _WithParameters(Transform):
    """Its compared attributes broadcast with the values."""

    bijective = True
    _compared: tuple[str, ...]

    def forward_shape(self, shape: Shape) -> Shape:
        shapes = (getattr(getattr(self, name), "shape", ()) for name in self._compared)
        return penlight.broadcast_shapes(shape, *shapes)

    inverse_shape = forward_shape


class PowerTransform(_WithParameters):
    """`x ** exponent`."""

    domain = codomain = constraints.positive
    _compared = ("exponent",)

    def __init__(self, exponent: Real, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        (self.exponent,) = broadcast_all(exponent)

    @property
    def sign(self) -> Tensor:
        return self.exponent.sign()

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** self.exponent.reciprocal()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (y / x * self.exponent).abs().log()


class AffineTransform(_WithParameters):
    """`loc + scale * x`, where the last `event_dim` dimensions count as one event."""

    _compared = ("loc", "scale", "event_dim")

    def __init__(self, loc: Real, scale: Real, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        reals = constraints.independent(constraints.real, event_dim) if event_dim else constraints.real
        self.domain = self.codomain = reals

    @property
    def sign(self) -> Any:
        return self.scale.sign() if isinstance(self.scale, Tensor) else (self.scale > 0) - (self.scale < 0)

    def _call(self, x: Tensor) -> Tensor:
        return x * self.scale + self.loc

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(broadcast_all(x, self.scale)[1].abs().log(), self.event_dim)


def _clipped_sigmoid(x: Tensor) -> Tensor:
    return inside_unit(x.sigmoid())
