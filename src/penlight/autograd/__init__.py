"""Reverse-mode differentiation."""

from typing import Any

from penlight import _discovery
from penlight._tensor import Tensor
from penlight.autograd import graph
from penlight.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from penlight.autograd.engine import backward, grad
from penlight.autograd.function import Function
from penlight.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from penlight.autograd.gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]  # fmt: skip


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """What older programs wrap tensors in. It gives a leaf over the same memory."""

    def __new__(cls, data: Tensor, requires_grad: bool = False) -> Any:
        if not isinstance(data, Tensor):
            raise TypeError(f"Variable wraps a tensor, not {type(data).__name__}")
        return data.detach().requires_grad_(requires_grad)


def __getattr__(name: str) -> Any:
    return _discovery.submodule(__name__, name)
