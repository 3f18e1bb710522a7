"""Choices among several categories."""

from __future__ import annotations

import math

import penlight
from penlight import Tensor
from penlight.distributions import constraints
from penlight.distributions._chances import WithCategories
from penlight.distributions.counts import Binomial
from penlight.distributions.distribution import NO_DIMS, Shape
from penlight.distributions.utils import lazy_property


class _Choice(WithCategories):
    @lazy_property
    def _categorical(self) -> Categorical:
        return Categorical(logits=self.logits, validate_args=False)

    def _draw_indices(self, sample_shape: Shape) -> Tensor:
        shape, count = (*sample_shape, *self.batch_shape), math.prod(sample_shape)
        if not count:
            return self.probs.new_empty(shape, dtype=penlight.int64)
        return self.probs.reshape(-1, self._num_events).multinomial(count, True).T.reshape(shape)

    def _log_prob_at(self, indices: Tensor) -> Tensor:
        indices, logits = penlight.broadcast_tensors(indices.long()[..., None], self.logits)
        return logits.gather(-1, indices[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -(self.probs * self.logits.clamp(min=penlight.finfo(self.logits.dtype).min)).sum(-1)


class Categorical(_Choice):
    """An index, in proportion to `probs` or to `exp(logits)` along their last dimension."""

    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._take_weights(probs, logits, validate_args, vectors=False)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    mean = variance = property(lambda self: self._param.new_full(self.batch_shape, math.nan))
    mode = property(lambda self: self.probs.argmax(-1))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self._draw_indices(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_at(self._checked(value))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._listed(penlight.arange(self._num_events, device=self._param.device), expand)


class OneHotCategorical(_Choice):
    """A `Categorical` whose values are vectors with a single 1."""

    support = constraints.one_hot
    has_enumerate_support = True

    def __init__(
        self, probs: Tensor | None = None, logits: Tensor | None = None, validate_args: bool | None = None
    ) -> None:
        self._take_weights(probs, logits, validate_args)

    def _one_hot(self, indices: Tensor) -> Tensor:
        return penlight.nn.functional.one_hot(indices, self._num_events).to(self._param.dtype)

    mean = property(lambda self: self.probs)
    mode = property(lambda self: self._one_hot(self.probs.argmax(-1)))
    variance = property(lambda self: self.probs * (1 - self.probs))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self._one_hot(self._draw_indices(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._log_prob_at(self._checked(value).max(-1).indices)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        indices = penlight.arange(self._num_events, device=self._param.device)
        return self._listed(self._one_hot(indices), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """A `OneHotCategorical` whose `rsample` has the gradient of `probs`."""

    has_rsample = True

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(_Choice):
    """How often each category comes up in `total_count` choices. `log_prob` takes any total up to that."""

    def __init__(
        self,
        total_count: int = 1,
        probs: Tensor | None = None,
        logits: Tensor | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(total_count, int):
            raise NotImplementedError(f"total_count is one int for the whole batch, not {total_count!r}")
        self.total_count = total_count
        self._take_weights(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    mean = property(lambda self: self.total_count * self.probs)
    variance = property(lambda self: self.mean * (1 - self.probs))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        chosen = self._draw_indices((self.total_count, *sample_shape)).movedim(0, -1)
        counts = chosen.new_zeros(self._extended_shape(sample_shape))
        return counts.scatter_add_(-1, chosen, penlight.ones_like(chosen)).to(self._param.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(penlight.result_type(value, self.logits))
        orders = (value.sum(-1) + 1).lgamma() - (value + 1).lgamma().sum(-1)
        return orders + (value * self.logits.masked_fill((value == 0) & self.logits.isinf(), 0)).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(expand=False)
        mean_log_factorials = (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * super().entropy() + mean_log_factorials - math.lgamma(self.total_count + 1)
