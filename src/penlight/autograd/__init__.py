"""Reverse-mode differentiation."""

from typing import Any

from penlight._core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from penlight._names import discovery
from penlight.autograd import graph
from penlight.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from penlight.autograd.engine import backward, grad
from penlight.autograd.function import Function
from penlight.autograd.gradcheck import gradcheck, gradgradcheck
from penlight.autograd.variable import Variable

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


def _is_checkpoint_valid() -> bool:
    """Whether this backward pass writes to every `.grad`, as a reentrant checkpoint needs."""
    return not discovery.submodule(__name__, "engine").current_pass.has_targets


def __getattr__(name: str) -> Any:
    if name in ("is_multithreading_enabled", "set_multithreading_enabled"):
        return getattr(discovery.submodule(__name__, "grad_mode"), name)
    return discovery.submodule(__name__, name)
