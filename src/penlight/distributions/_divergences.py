"""The divergences between distributions of one kind, and between the discrete ones."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.levels import all_slices
from penlight.distributions.categorical import Categorical, OneHotCategorical
from penlight.distributions.combinators import Independent, TransformedDistribution
from penlight.distributions.counts import Bernoulli, Binomial, Geometric, Poisson
from penlight.distributions.distribution import ExponentialFamily
from penlight.distributions.kl import kl_divergence, register_kl
from penlight.distributions.location_scale import Cauchy, Normal
from penlight.distributions.matrices import Wishart
from penlight.distributions.multivariate_normal import Gaussian
from penlight.distributions.proportions import Dirichlet
from penlight.distributions.utils import _sum_rightmost, log_sigmoid


def _term(p: Tensor, q: Tensor, log_ratio: Tensor) -> Tensor:
    """What one outcome adds, even if either probability is 0."""
    return (p * log_ratio.where((p != 0) & (q != 0), 0)).where((p == 0) | (q != 0), math.inf)


@register_kl(Bernoulli, Bernoulli)
def _one_trial(p: Any, q: Any) -> Tensor:
    success = _term(p.probs, q.probs, log_sigmoid(p.logits) - log_sigmoid(q.logits))
    return success + _term(1 - p.probs, 1 - q.probs, log_sigmoid(-p.logits) - log_sigmoid(-q.logits))


@register_kl(Binomial, Binomial)
def _(p: Binomial, q: Binomial) -> Tensor:
    if all_slices(p.total_count < q.total_count).any():
        raise NotImplementedError("the divergence to a Binomial of more trials has no closed form")
    return (p.total_count * _one_trial(p, q)).where(p.total_count == q.total_count, math.inf)


@register_kl(Geometric, Geometric)
def _(p: Geometric, q: Geometric) -> Tensor:
    return _one_trial(p, q) / p.probs


@register_kl(Categorical, Categorical)
@register_kl(OneHotCategorical, OneHotCategorical)
def _(p: Categorical, q: Categorical) -> Tensor:
    return _term(p.probs, q.probs, p.logits - q.logits).sum(-1)


@register_kl(Poisson, Poisson)
def _(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) + q.rate - p.rate


@register_kl(Bernoulli, Poisson)
def _(p: Bernoulli, q: Poisson) -> Tensor:
    return q.rate - p.probs.xlogy(q.rate) - p.entropy()


@register_kl(Poisson, Bernoulli)
@register_kl(Poisson, Binomial)
def _(p: Poisson, q: Binomial) -> Tensor:
    return p.rate.new_full(penlight.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


@register_kl(Normal, Normal)
def _(p: Normal, q: Normal) -> Tensor:
    ratio, shift = p.scale / q.scale, (p.loc - q.loc) / q.scale
    return (ratio.square() - 1 + shift.square()) / 2 - ratio.log()


@register_kl(Cauchy, Cauchy)
def _(p: Cauchy, q: Cauchy) -> Tensor:
    """Chyzak and Nielsen, 2019."""
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@register_kl(Dirichlet, Dirichlet)
def _(p: Dirichlet, q: Dirichlet) -> Tensor:
    return ((p.concentration - q.concentration) * p._mean_log).sum(-1) + q._log_volume - p._log_volume


def _require_same_events(p: Any, q: Any) -> None:
    if p.event_shape != q.event_shape:
        raise ValueError(f"events of shapes {tuple(p.event_shape)} and {tuple(q.event_shape)} do not compare")


@register_kl(Gaussian, Gaussian)
def _(p: Gaussian, q: Gaussian) -> Tensor:
    _require_same_events(p, q)
    distance = p._spread(q) + q._distance((p.loc - q.loc)[..., None])
    return (distance - p._event_shape[0]) / 2 + q._half_log_det - p._half_log_det


@register_kl(Wishart, Wishart)
def _(p: Wishart, q: Wishart) -> Tensor:
    _require_same_events(p, q)
    return p._cross_entropy(q) - p.entropy()


@register_kl(ExponentialFamily, ExponentialFamily)
def _(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise NotImplementedError(f"no divergence is known for {type(p).__name__} and {type(q).__name__}")
    return p._mean_exponent(p) - p._mean_exponent(q)


@register_kl(Independent, Independent)
def _(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise NotImplementedError("a divergence needs both to reinterpret as many batch dimensions")
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@register_kl(TransformedDistribution, TransformedDistribution)
def _(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.transforms != q.transforms or p.event_shape != q.event_shape:
        raise NotImplementedError("a divergence needs both to have the same transforms and event shape")
    return kl_divergence(p.base_dist, q.base_dist)
