"""Samplers that take more than a change of variables. They work in float64."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.autograd.function import Function, once_differentiable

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
    pending = refused.nonzero()[:, 0] if not flat.is_meta else flat[:0]
    while len(pending):
        result[pending], refused = propose(flat[pending])
        pending = pending[refused]
    return result.reshape(parameter.shape)


def _propose_log_gamma(shape: Tensor) -> tuple[Tensor, Tensor]:
    """Marsaglia and Tsang's cube of a normal number, for shapes of at least 1."""
    centre, normal = shape - 1 / 3, penlight.randn_like(shape)
    step = normal / (9 * centre).sqrt()
    log_cube = 3 * step.log1p()
    log_ratio = normal.square() / 2 + centre * (log_cube - log_cube.expm1())
    return centre.log() + log_cube, (step <= -1) | (penlight.rand_like(shape).log() > log_ratio)


def _quantile_slope(shape: Tensor, log_x: Tensor) -> Tensor:
    """How fast the quantile x of a gamma distribution moves with a shape of at least 1.

    It is the integral of (log t - digamma(shape)) p(t) / p(x) over the nearer tail, with t = x exp(±u).
    """
    x, centred = log_x.exp(), log_x - shape.digamma()
    reach = (x - shape).abs() + shape.sqrt()
    stride = penlight.where(x > shape, 1, -1) / reach
    total = penlight.zeros_like(x)
    for node, weight in _QUADRATURE:
        u = node * stride
        total += weight * (centred + u) * (shape * u - x * u.expm1()).exp()
    return total * stride * x


class _LogGamma(Function):
    @staticmethod
    def forward(ctx: Any, shape: Tensor) -> Tensor:
        small = shape < 1  # Gamma(a) is Gamma(a + 1) times U ** (1 / a)
        log_x = by_rejection(_propose_log_gamma, shape + small)
        log_x = log_x + ((-penlight.rand_like(log_x)).log1p() / shape).where(small, 0)
        ctx.save_for_backward(shape, log_x)
        return log_x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        shape, log_x = ctx.saved_tensors  # the incomplete gamma function's recurrence raises the shape by one
        return grad * (_quantile_slope(shape + 1, log_x) + (shape + 1).digamma() - log_x) / shape


def draw_log_gamma(shape: Tensor) -> Tensor:
    """The logarithms of gamma numbers of rate 1, which small shapes cannot underflow.

    Their gradient is implicit: that of the quantile at a fixed probability.
    """
    return _LogGamma.apply(shape.double())


def draw_binomial(count: Tensor, probs: Tensor) -> Tensor:
    """Counts the uniform numbers below `probs` by bisection: the median of those left is a beta number."""
    left, chance = count.double().nan_to_num(0, 0, 0), probs.double()
    successes = penlight.zeros_like(left)
    while not left.is_meta and (live := left > 0).any():
        rank = (left / 2).floor() + 1
        median = (draw_log_gamma(rank) - draw_log_gamma((left + 1 - rank).clamp(min=1))).sigmoid()
        below = median < chance
        successes += rank * (below & live)
        left = (left - rank).where(below, rank - 1).where(live, 0)
        chance = ((chance - median) / (1 - median)).where(below, chance / median)
    return successes.to(probs.dtype)
