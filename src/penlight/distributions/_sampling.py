"""Gamma numbers with implicit gradients, in float64."""

from __future__ import annotations

import math
from typing import Any

import penlight
from penlight import Tensor
from penlight._ops.random.rejection import log_gamma_numbers
from penlight.autograd.function import Function, once_differentiable

# The trapezoid rule in t, where u = exp(t - exp(-t)), for integrals over u > 0 that decay like exp(-u).
_STEP = 1 / 6
_QUADRATURE = [
    (u, u * (1 + math.exp(-t)) * _STEP)
    for t in (_STEP * n for n in range(-17, 26))
    for u in [math.exp(t - math.exp(-t))]
]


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
        log_x = log_gamma_numbers(shape)
        ctx.save_for_backward(shape, log_x)
        ctx.save_for_forward(shape, log_x)
        return log_x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        shape, log_x = ctx.saved_tensors  # the incomplete gamma function's recurrence raises the shape by one
        return grad * (_quantile_slope(shape + 1, log_x) + (shape + 1).digamma() - log_x) / shape

    jvp = backward  # as for any elementwise function


def draw_log_gamma(shape: Tensor) -> Tensor:
    """`log_gamma_numbers`, with the gradient of the quantile at a fixed probability."""
    return _LogGamma.apply(shape.double())
