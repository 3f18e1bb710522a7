"""Differentiable stand-ins for discrete choices (Maddison et al., 2017), sharper as `temperature` falls."""

from __future__ import annotations

import math
from typing import Any

from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions._chances import BINARY, CATEGORICAL, WithCategories, WithChances, either
from penlight.distributions.combinators import TransformedDistribution, from_base
from penlight.distributions.distribution import NO_DIMS, Shape
from penlight.distributions.transforms import ExpTransform, SigmoidTransform
from penlight.distributions.utils import Real, clamp_probs, log_sigmoid, probs_to_logits


def _uniform(distribution: WithChances, sample_shape: Shape) -> Tensor:
    return clamp_probs(distribution._param.new_empty(distribution._extended_shape(sample_shape)).uniform_())


def _log(temperature: Real) -> Real:
    return temperature.log() if isinstance(temperature, Tensor) else math.log(temperature)


class LogitRelaxedBernoulli(WithChances):
    """The logit of a `RelaxedBernoulli`."""

    support, has_rsample = constraints.real, True

    def __init__(
        self,
        temperature: Real,
        probs: Real | None = None,
        logits: Real | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._take(validate_args, **either(probs, logits))

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return (self.logits + probs_to_logits(_uniform(self, sample_shape), True)) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return log_sigmoid(noise) + log_sigmoid(-noise) + _log(self.temperature)


class ExpRelaxedCategorical(WithCategories):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support, has_rsample = constraints.real_vector, True

    def __init__(
        self,
        temperature: Real,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self.temperature = temperature
        self._take_weights(probs, logits, validate_args)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        gumbel = -(-_uniform(self, sample_shape).log()).log()
        return ((self.logits + gumbel) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        shares = (self.logits - self._checked(value) * self.temperature).log_softmax(-1)
        return (
            shares.sum(-1) + math.lgamma(self._num_events) + (self._num_events - 1) * _log(self.temperature)
        )


class _Relaxed(TransformedDistribution):
    has_rsample = True
    temperature, probs, logits = map(from_base, ("temperature", "probs", "logits"))
    _unbounded: Any
    _squash: Any

    def __init__(
        self,
        temperature: Real,
        probs: Real | None = None,
        logits: Real | None = None,
        validate_args: bool | None = None,
    ) -> None:
        super().__init__(
            self._unbounded(temperature, probs, logits, validate_args), self._squash(), validate_args
        )


class RelaxedBernoulli(_Relaxed):
    """A number between 0 and 1 that is above a half with probability `probs`."""

    arg_constraints, support = BINARY, constraints.unit_interval
    _unbounded, _squash = LogitRelaxedBernoulli, SigmoidTransform


class RelaxedOneHotCategorical(_Relaxed):
    """Shares that sum to one, of which each is the largest with its probability in `probs`."""

    arg_constraints, support = CATEGORICAL, constraints.simplex
    _unbounded, _squash = ExpRelaxedCategorical, ExpTransform
