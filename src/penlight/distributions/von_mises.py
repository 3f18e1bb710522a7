"""The normal distribution's counterpart on a circle."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor, special
from penlight._ops.random.rejection import by_rejection
from penlight.distributions import constraints
from penlight.distributions.distribution import NO_DIMS, Distribution, Shape
from penlight.distributions.utils import Real


def _propose_angle(concentration: Tensor) -> tuple[Tensor, Tensor]:
    """Best and Fisher's wrapped Cauchy envelope, in half angles so that no concentration cancels."""
    least = 0.5 + 0.25 / (concentration + (concentration.square() + 0.25).sqrt())
    width = (least / (least + 2 * concentration)).sqrt()
    angle = 2 * (width * penlight.empty_like(concentration).cauchy_()).atan()
    ratio = least + 2 * concentration * (angle / 2).sin().square()
    return angle, penlight.rand_like(ratio) > ratio * (1 - ratio).exp()


class VonMises(Distribution):
    """An angle with a density in proportion to `exp(concentration * cos(x - loc))`. Moments are circular."""

    arg_constraints = {"loc": constraints.real, "concentration": constraints.positive}
    support = constraints.real
    loc: Tensor
    concentration: Tensor

    def __init__(self, loc: Real, concentration: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, loc=loc, concentration=concentration)

    mean = mode = property(lambda self: self.loc)
    variance = property(lambda self: 1 - special.i1e(self.concentration) / special.i0e(self.concentration))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        concentration = self.concentration.detach().double().expand(self._extended_shape(sample_shape))
        angle = by_rejection(_propose_angle, concentration) + self.loc.detach()
        return ((angle + math.pi) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        fall = 2 * self.concentration * ((self._checked(value) - self.loc) / 2).sin().square()
        return -fall - (math.tau * special.i0e(self.concentration)).log()
