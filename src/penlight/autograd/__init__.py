"""Reverse-mode differentiation."""

from penlight.autograd import graph
from penlight.autograd.engine import backward, grad
from penlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "graph", "inference_mode", "no_grad", "set_grad_enabled"]
