"""Distributions made from others: by joining batches into events, by a change of variables, or by mixing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Size, Tensor
from penlight.distributions import constraints
from penlight.distributions.categorical import Categorical
from penlight.distributions.distribution import NO_DIMS, Distribution, Shape
from penlight.distributions.transforms import ComposeTransform, Transform
from penlight.distributions.transforms._combined import with_event_dim
from penlight.distributions.utils import _sum_rightmost


def _split(shape: Shape, event_dim: int) -> tuple[Shape, Shape]:
    return shape[: len(shape) - event_dim], shape[len(shape) - event_dim :]


def from_base(name: str) -> Any:
    """A property that reads the attribute of `base_dist`."""
    return property(lambda self: getattr(self.base_dist, name))


class Independent(Distribution):
    """Makes the last `reinterpreted_batch_ndims` batch dimensions one event, whose `log_prob` is a sum."""

    arg_constraints: Any = {}
    has_rsample, mean, mode, variance = map(from_base, ("has_rsample", "mean", "mode", "variance"))

    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        base, count = base_distribution, reinterpreted_batch_ndims
        if not 0 <= count <= len(base.batch_shape):
            raise ValueError(f"the batch shape {tuple(base.batch_shape)} cannot give up {count} dimensions")
        self.base_dist, self.reinterpreted_batch_ndims = base, count
        super().__init__(
            *_split(base.batch_shape + base.event_shape, count + len(base.event_shape)), validate_args
        )

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        joined = self.event_shape[: self.reinterpreted_batch_ndims]
        return value.expand((*batch_shape, *joined)) if name == "base_dist" else value

    @property
    def has_enumerate_support(self) -> bool:
        return self.reinterpreted_batch_ndims == 0 and self.base_dist.has_enumerate_support

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return with_event_dim(self.base_dist.support, len(self.event_shape))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            self._lacks("enumerate_support() over a product of sets")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The distribution of a base's values after `transforms`, applied from first to last."""

    arg_constraints: Any = {}
    has_rsample = from_base("has_rsample")

    def __init__(
        self,
        base_distribution: Distribution,
        transforms: Transform | Sequence[Transform],
        validate_args: bool | None = None,
    ) -> None:
        parts = [transforms] if isinstance(transforms, Transform) else transforms
        if not isinstance(parts, list) or not all(isinstance(part, Transform) for part in parts):
            raise ValueError(f"expected a transform or a list of them, but got {transforms!r}")
        base, whole = base_distribution, ComposeTransform(parts)
        shape, coupled = base.batch_shape + base.event_shape, whole.domain.event_dim
        if len(shape) < coupled:
            raise ValueError(
                f"the transforms need {coupled} dimensions, but samples have shape {tuple(shape)}"
            )
        image = whole.forward_shape(shape)
        if (needed := whole.inverse_shape(image)) != shape:  # the transforms' parameters have a larger batch
            base = base.expand(_split(needed, len(base.event_shape))[0])
        if coupled > len(base.event_shape):
            base = Independent(base, coupled - len(base.event_shape))
        self.base_dist: Any = base
        self.transforms = parts
        event_dim = len(base.event_shape) + whole.codomain.event_dim - coupled
        super().__init__(*_split(image, event_dim), validate_args)

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        if name != "base_dist":
            return super()._expanded(name, value, batch_shape)
        shape = ComposeTransform(self.transforms).inverse_shape(batch_shape + self.event_shape)
        return value.expand(_split(shape, len(value.event_shape))[0])

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        last = self.transforms[-1].codomain if self.transforms else self.base_dist.support
        return with_event_dim(last, len(self.event_shape))

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        with penlight.no_grad():
            return ComposeTransform(self.transforms)(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, event_dim = self._checked(value), len(self.event_shape)
        stretch: Any = 0
        for part in reversed(self.transforms):
            x = part.inv(y)
            stretch = stretch + _sum_rightmost(
                part.log_abs_det_jacobian(x, y), event_dim - part.codomain.event_dim
            )
            y, event_dim = x, event_dim + part.domain.event_dim - part.codomain.event_dim
        return self.base_dist.log_prob(y) - stretch

    def _monotonize_cdf(self, value: Tensor) -> Tensor:
        """Its complement wherever the transforms reverse the order of values."""
        sign = ComposeTransform(self.transforms).sign
        return sign * value + (1 - sign) / 2

    def cdf(self, value: Tensor) -> Tensor:
        return self._monotonize_cdf(self.base_dist.cdf(ComposeTransform(self.transforms).inv(value)))

    def icdf(self, value: Tensor) -> Tensor:
        return ComposeTransform(self.transforms)(self.base_dist.icdf(self._monotonize_cdf(value)))


class MixtureSameFamily(Distribution):
    """Draws from one of the components along the last batch dimension, as a `Categorical` chooses."""

    arg_constraints: Any = {}

    def __init__(
        self,
        mixture_distribution: Categorical,
        component_distribution: Distribution,
        validate_args: bool | None = None,
    ) -> None:
        choice, parts = mixture_distribution, component_distribution
        if not (isinstance(choice, Categorical) and isinstance(parts, Distribution)):
            raise ValueError(
                f"a mixture needs a Categorical and a distribution, not {choice!r} and {parts!r}"
            )
        pairs = zip(choice.param_shape[::-1], parts.batch_shape[::-1])
        if choice.param_shape[-1:] != parts.batch_shape[-1:] or any(
            a != b and 1 not in (a, b) for a, b in pairs
        ):
            raise ValueError(
                f"weights of shape {tuple(choice.param_shape)} do not fit components of batch shape "
                f"{tuple(parts.batch_shape)}"
            )
        shape = penlight.broadcast_shapes(choice.param_shape, parts.batch_shape)
        self._mixture_distribution = choice
        self._component_distribution = parts if parts.batch_shape == shape else parts.expand(shape)
        super().__init__(shape[:-1], parts.event_shape, validate_args)

    def _expanded(self, name: str, value: Any, batch_shape: Size) -> Any:
        if name == "_component_distribution":
            return value.expand(batch_shape + value.batch_shape[-1:])
        return super()._expanded(name, value, batch_shape)

    mixture_distribution = property(lambda self: self._mixture_distribution)
    component_distribution = property(lambda self: self._component_distribution)
    _axis = property(lambda self: -1 - len(self.event_shape))  # of the components, in their samples

    @constraints.dependent_property
    def support(self) -> constraints.Constraint:
        return constraints.MixtureSameFamilyConstraint(self.component_distribution.support)

    def _per_event(self, values: Tensor) -> Tensor:
        return values.reshape(*values.shape, *[1] * len(self.event_shape))

    def _average(self, values: Tensor) -> Tensor:
        return (values * self._per_event(self.mixture_distribution.probs)).sum(self._axis)

    @property
    def mean(self) -> Tensor:
        return self._average(self.component_distribution.mean)

    @property
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._average(parts.variance + (parts.mean - self.mean.unsqueeze(self._axis)).square())

    def cdf(self, x: Tensor) -> Tensor:
        each = self.component_distribution.cdf(x.unsqueeze(self._axis))
        return (each * self.mixture_distribution.probs).sum(-1)

    def log_prob(self, x: Tensor) -> Tensor:
        each = self.component_distribution.log_prob(self._checked(x).unsqueeze(self._axis))
        return (each + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def sample(self, sample_shape: Shape = NO_DIMS) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        draws = self.component_distribution.sample(sample_shape)
        return draws.take_along_dim(self._per_event(chosen[..., None]), self._axis).squeeze(self._axis)

    def __repr__(self) -> str:
        return f"MixtureSameFamily(\n  {self.mixture_distribution},\n  {self.component_distribution})"
