"""Samplers that take more than a change of variables. They work in float64."""

from __future__ import annotations

import math
from collections.abc import Callable

from penlight import _C
from penlight._core.generator import Generator, twister_of
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.levels import all_slices, parts_of
from penlight._dispatch.rules import require_kind
from penlight._ops.creation.factories import empty_like, zeros_like
from penlight._ops.pointwise.comparison import where
from penlight._ops.random.fills import draw
from penlight._ops.random.sampling import _depending_on

# The trapezoid rule in t, where u = exp(t - exp(-t)), for integrals over u > 0 that decay like exp(-u).
_STEP = 1 / 6
_QUADRATURE = [
    (u, u * (1 + math.exp(-t)) * _STEP)
    for t in (_STEP * n for n in range(-17, 26))
    for u in [math.exp(t - math.exp(-t))]
]


def by_rejection(propose: Callable[[Tensor], tuple[Tensor, Tensor]], parameter: Tensor) -> Tensor:
    """Asks `propose(parameters)` for candidates and which of them to refuse, until each element has one."""
    flat = parameter.flatten()
    result, refused = propose(flat)
    while parts_of(refused) and all_slices(refused).any():  # under vmap, each slice has its own left to do
        again, still = propose(flat)
        result, refused = again.where(refused, result), refused & still
    pending = all_slices(refused).nonzero()[:, 0] if not flat.is_meta else flat[:0]
    while len(pending):
        result[pending], refused = propose(flat[pending])
        pending = pending[refused]
    return result.reshape(parameter.shape)


def log_gamma_numbers(shape: Tensor, generator: Generator | None = None) -> Tensor:
    """The logarithms of gamma numbers of rate 1, which small shapes cannot underflow."""
    result = shape.new_empty(shape.shape)
    return result if result.is_meta else draw(result, "log_gamma", generator, shape.detach())


@composite()
def _gamma_quantile_slope(shape: Tensor, log_x: Tensor) -> Tensor:
    """How fast the quantile x of a gamma distribution moves with a shape of at least 1.

    It is the integral of (log t - digamma(shape)) p(t) / p(x) over the nearer tail, with t = x exp(±u).
    """
    x, centred = log_x.exp(), log_x - shape.digamma()
    reach = (x - shape).abs() + shape.sqrt()
    stride = where(x > shape, 1, -1) / reach
    total = zeros_like(x)
    for node, weight in _QUADRATURE:
        u = node * stride
        total += weight * (centred + u) * (shape * u - x * u.expm1()).exp()
    return total * stride * x


def draw_binomial(count: Tensor, probs: Tensor, generator: Generator | None = None) -> Tensor:
    """For operands of one shape."""
    result = empty_like(probs)
    return result if result.is_meta else draw(result, "binomial", generator, count, probs)


@composite("torch")
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The successes in `count` trials that each have the probability `prob`. A count is rounded down."""
    for parameter in (count, prob):
        require_kind("binomial", parameter.dtype, "float", ValueError)
    if count.dtype is not prob.dtype:
        raise RuntimeError(f"binomial needs count and prob in one dtype, not {count.dtype} and {prob.dtype}")
    twister_of(generator, count.device)  # refuses a wrong one even if nothing is drawn
    shape = _C.broadcast_shapes([count.shape, prob.shape])
    result = draw_binomial(count.detach().expand(shape), prob.detach().expand(shape), generator)
    return _depending_on(_depending_on(result, count), prob)
