"""Distributions of counts: of successes, of failures and of events."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight._dispatch.levels import all_slices
from penlight._ops.random.rejection import draw_binomial
from penlight.distributions import constraints
from penlight.distributions._chances import BINARY, WithChances, either
from penlight.distributions._sampling import draw_log_gamma
from penlight.distributions.distribution import NO_DIMS, ExponentialFamily, Shape
from penlight.distributions.utils import Real, log_sigmoid


def _log_trials(logits: Tensor, successes: Real, failures: Real) -> Tensor:
    """The log-probability of one order of the outcomes. Infinite logits do not give 0 times infinity."""
    finite = logits.clamp(-(most := penlight.finfo(logits.dtype).max), most)
    return successes * log_sigmoid(finite) + failures * log_sigmoid(-finite)


def _counts_first(total_count: Real, probs: Real | None, logits: Real | None) -> dict[str, Real]:
    """The parameters, with a count of the type of the chances."""
    chances = either(probs, logits)
    (like,) = chances.values()
    if isinstance(total_count, Tensor):
        total_count = total_count.to(
            like.dtype if isinstance(like, Tensor) else penlight.result_type(total_count, 1.0)
        )
    return {"total_count": total_count, **chances}


class Bernoulli(WithChances, ExponentialFamily):
    """1 with probability `probs`, and otherwise 0."""

    support = constraints.boolean
    has_enumerate_support = True

    def __init__(
        self, probs: Real | None = None, logits: Real | None = None, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, **either(probs, logits))

    mean = property(lambda self: self.probs)
    mode = property(lambda self: self.probs.detach().round().where(self.probs != 0.5, math.nan))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    _natural_params = property(lambda self: (self.logits,))

    def _log_normalizer(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return -penlight.nn.functional.logsigmoid(-x)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(penlight.result_type(value, self.logits))
        return _log_trials(self.logits, value, 1 - value)

    def entropy(self) -> Tensor:
        return -_log_trials(self.logits, self.probs, 1 - self.probs)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(self._param.new_tensor([0, 1]), expand)


class Binomial(WithChances):
    """The number of successes in `total_count` trials."""

    arg_constraints = {"total_count": constraints.nonnegative_integer, **BINARY}
    has_enumerate_support = True
    total_count: Tensor

    def __init__(
        self,
        total_count: Real = 1,
        probs: Real | None = None,
        logits: Real | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, **_counts_first(total_count, probs, logits))

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    mean = property(lambda self: self.total_count * self.probs)
    mode = property(lambda self: (self.mean + self.probs).floor().minimum(self.total_count))
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return draw_binomial(self.total_count.detach().expand(shape), self.probs.detach().expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        failures = self.total_count - self._checked(value)
        value = value.to(failures.dtype)
        orders = (self.total_count + 1).lgamma() - (value + 1).lgamma() - (failures + 1).lgamma()
        return orders + _log_trials(self.logits, value, failures)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(expand=False))
        return -(logs.exp() * logs.clamp(min=penlight.finfo(logs.dtype).min)).sum(0)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if (most := self.total_count.max()) != self.total_count.min():
            self._lacks("one list of values when total_count varies")
        counts = penlight.arange(int(most) + 1, dtype=self._param.dtype, device=self._param.device)
        return self._listed(counts, expand)


class Geometric(WithChances):
    """The number of failures before the first success."""

    support = constraints.nonnegative_integer

    def __init__(
        self, probs: Real | None = None, logits: Real | None = None, validate_args: bool | None = None
    ) -> None:
        self._take(validate_args, **either(probs, logits))
        if (
            self._validate_args
            and probs is not None
            and not self.probs.is_meta
            and not all_slices(self.probs).all()
        ):
            raise ValueError(f"Geometric: probs must be above 0, but is\n{self.probs}")

    mean = property(lambda self: (1 - self.probs) / self.probs)
    mode = property(lambda self: penlight.zeros_like(self.probs))
    variance = property(lambda self: self.mean / self.probs)

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        uniform = self.probs.new_empty(self._extended_shape(sample_shape))
        uniform.uniform_(penlight.finfo(uniform.dtype).tiny, 1)
        return (uniform.log() / (-self.probs.detach()).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        probs = self.probs
        return self._checked(value) * (-probs.where((value != 0) | (probs != 1), 0)).log1p() + probs.log()

    def entropy(self) -> Tensor:
        return -_log_trials(self.logits, 1, self.mean)


class NegativeBinomial(WithChances):
    """The number of successes before `total_count` failures, which need not be a whole number."""

    arg_constraints = {
        "total_count": constraints.greater_than_eq(0),
        "probs": constraints.half_open_interval(0.0, 1.0),
        "logits": constraints.real,
    }
    support = constraints.nonnegative_integer
    total_count: Tensor

    def __init__(
        self,
        total_count: Real,
        probs: Real | None = None,
        logits: Real | None = None,
        validate_args: bool | None = None,
    ) -> None:
        self._take(validate_args, **_counts_first(total_count, probs, logits))

    mean = property(lambda self: self.total_count * self.logits.exp())
    mode = property(lambda self: (self.mean - self.logits.exp()).floor().clamp(min=0))
    variance = property(lambda self: self.mean / (-self.logits).sigmoid())

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        with penlight.no_grad():
            log_rate = (
                draw_log_gamma(self.total_count.expand(self._extended_shape(sample_shape))) + self.logits
            )
            return penlight.poisson(log_rate.exp()).to(self.logits.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        trials = self.total_count + self._checked(value)
        value = value.to(trials.dtype)
        orders = trials.lgamma() - self.total_count.lgamma() - (value + 1).lgamma()
        return orders.where(trials != 0, 0) + _log_trials(self.logits, value, self.total_count)


class Poisson(ExponentialFamily):
    """The number of independent events that occur, when `rate` are expected."""

    arg_constraints = {"rate": constraints.nonnegative}
    support = constraints.nonnegative_integer
    rate: Tensor

    def __init__(self, rate: Real, validate_args: bool | None = None) -> None:
        self._take(validate_args, rate=rate)

    mean = variance = property(lambda self: self.rate)
    mode = property(lambda self: self.rate.floor())

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return penlight.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    _natural_params = property(lambda self: (self.rate.log(),))

    def _log_normalizer(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return x.exp()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(penlight.result_type(value, self.rate))
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()
