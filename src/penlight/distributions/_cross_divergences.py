"""The divergences among the continuous distributions of scalars.

KL(p, q) is minus p's entropy, minus the mean of q's log-density under p. That density is linear in a few
statistics, such as x and log x, so a pair has a rule if p knows the means of q's statistics. The divergence
is infinite if p has values that q has not.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.distributions.extremes import Gumbel, Pareto
from penlight.distributions.gamma import Exponential, Gamma
from penlight.distributions.kl import register_kl
from penlight.distributions.location_scale import LOG_ROOT_TAU, Laplace, Normal, Uniform
from penlight.distributions.proportions import Beta, ContinuousBernoulli
from penlight.distributions.utils import Real, euler_constant, log_beta


def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    low, high = low.clamp(min=0), high.clamp(min=0)
    return (high.xlogy(high) - low.xlogy(low)) / (high - low).where(high > low, 1) - 1


def _normal_mean_distance(p: Normal, centre: Tensor) -> Tensor:
    z = (centre - p.loc) / p.scale
    return p.scale * (z * (z / math.sqrt(2)).erf() + 2 * (-z.square() / 2 - LOG_ROOT_TAU).exp())


_MEAN_LOG: dict[type, Callable[[Any], Tensor]] = {  # of log x
    Beta: lambda p: p._dirichlet._mean_log[..., 0],
    Exponential: lambda p: -euler_constant - p.rate.log(),
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _uniform_mean_log(p.low, p.high),
}
_MEAN_LOG_REST: dict[type, Callable[[Any], Tensor]] = {  # of log(1 - x)
    Beta: lambda p: p._dirichlet._mean_log[..., 1],
    Uniform: lambda p: _uniform_mean_log(1 - p.high, 1 - p.low),
}
_LOG_MEAN_DECAY: dict[type, Callable[[Any, Tensor], Tensor]] = {  # the logarithm of the mean of exp(-t x)
    Exponential: lambda p, t: -(t / p.rate).log1p(),
    Gamma: lambda p, t: -p.concentration * (t / p.rate).log1p(),
    Gumbel: lambda p, t: (1 + t * p.scale).lgamma() - t * p.loc,
    Normal: lambda p, t: (t * p.scale).square() / 2 - t * p.loc,
    Uniform: lambda p, t: (-(-t * p._width).expm1() / (t * p._width)).log() - t * p.low,
}
_MEAN_DISTANCE: dict[type, Callable[[Any, Tensor], Tensor]] = {  # of |x - c|
    Laplace: lambda p, c: (c - p.loc).abs() + p.scale * (-(c - p.loc).abs() / p.scale).exp(),
    Normal: _normal_mean_distance,
}
_REAL_LINE = (Gumbel, Laplace, Normal)
_UNBOUNDED = (*_REAL_LINE, Exponential, Gamma, Pareto)
_FROM_ZERO = (Beta, ContinuousBernoulli, Exponential, Gamma)
_ALL = (*_UNBOUNDED, Beta, ContinuousBernoulli, Uniform)


def _mean(table: dict[type, Any], p: Any, *args: Tensor) -> Tensor:
    return next(table[kind] for kind in type(p).__mro__ if kind in table)(p, *args)


def _ends(distribution: Any) -> tuple[Real, Real]:
    support = distribution.support
    return getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)


def _infinite(p: Any, q: Any) -> Tensor:
    return p.mean.new_full(penlight.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


def _mean_log_density(target: type, sources: Any, outside: Any = ()) -> Callable[[Any], None]:
    """Registers the decorated mean of a `target`'s log-density under each source not always `outside`."""

    def register(mean_log_density: Callable[[Any, Any], Tensor]) -> None:
        def rule(p: Any, q: Any) -> Tensor:
            (low, high), (q_low, q_high) = _ends(p), _ends(q)
            inside = penlight.as_tensor((low >= q_low) & (high <= q_high))
            return (-p.entropy() - mean_log_density(p, q)).where(inside, math.inf)

        for source in (*sources, *outside):
            register_kl(source, target)(_infinite if source in outside else rule)

    return register


@_mean_log_density(Uniform, _ALL, outside=_UNBOUNDED)
def _(p: Any, q: Uniform) -> Tensor:
    return -q.entropy()


@_mean_log_density(ContinuousBernoulli, _ALL, outside=_UNBOUNDED)
def _(p: Any, q: ContinuousBernoulli) -> Tensor:
    return q.logits * p.mean - q._log_volume


@_mean_log_density(Beta, _MEAN_LOG_REST, outside=_UNBOUNDED)
def _(p: Any, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return (a - 1) * _mean(_MEAN_LOG, p) + (b - 1) * _mean(_MEAN_LOG_REST, p) - log_beta(a, b)


@_mean_log_density(Exponential, _ALL, outside=_REAL_LINE)
def _(p: Any, q: Exponential) -> Tensor:
    return q.rate.log() - q.rate * p.mean


@_mean_log_density(Gamma, _MEAN_LOG, outside=_REAL_LINE)
def _(p: Any, q: Gamma) -> Tensor:
    shape = q.concentration
    return (shape - 1) * _mean(_MEAN_LOG, p) - q.rate * p.mean + shape * q.rate.log() - shape.lgamma()


@_mean_log_density(Pareto, _MEAN_LOG, outside=_REAL_LINE + _FROM_ZERO)
def _(p: Any, q: Pareto) -> Tensor:
    return q.alpha.log() + q.alpha * q.scale.log() - (q.alpha + 1) * _mean(_MEAN_LOG, p)


@_mean_log_density(Normal, [kind for kind in _ALL if kind is not Normal])
def _(p: Any, q: Normal) -> Tensor:
    return -(p.variance + (p.mean - q.loc).square()) / (2 * q.variance) - q.scale.log() - LOG_ROOT_TAU


@_mean_log_density(Gumbel, _LOG_MEAN_DECAY)
def _(p: Any, q: Gumbel) -> Tensor:
    decay = (_mean(_LOG_MEAN_DECAY, p, 1 / q.scale) + q.loc / q.scale).exp()
    return (q.loc - p.mean) / q.scale - decay - q.scale.log()


@_mean_log_density(Laplace, _MEAN_DISTANCE)
def _(p: Any, q: Laplace) -> Tensor:
    return -_mean(_MEAN_DISTANCE, p, q.loc) / q.scale - (2 * q.scale).log()
