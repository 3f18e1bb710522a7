"""Gamma numbers with implicit gradients, in float64."""

from __future__ import annotations

from typing import Any

from penlight import Generator, Tensor
from penlight._ops.random.rejection import _gamma_quantile_slope, log_gamma_numbers
from penlight.autograd.function import Function, once_differentiable


class _LogGamma(Function):
    @staticmethod
    def forward(ctx: Any, shape: Tensor, *, generator: Generator | None = None) -> Tensor:
        log_x = log_gamma_numbers(shape, generator)
        ctx.save_for_backward(shape, log_x)
        ctx.save_for_forward(shape, log_x)
        return log_x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        shape, log_x = ctx.saved_tensors  # the incomplete gamma function's recurrence raises the shape by one
        return grad * (_gamma_quantile_slope(shape + 1, log_x) + (shape + 1).digamma() - log_x) / shape

    jvp = backward  # as for any elementwise function


def draw_log_gamma(shape: Tensor, generator: Generator | None = None) -> Tensor:
    """`log_gamma_numbers`, with the gradient of the quantile at a fixed probability."""
    return _LogGamma.apply(shape.double(), **({} if generator is None else {"generator": generator}))
