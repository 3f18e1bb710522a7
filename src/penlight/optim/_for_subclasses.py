"""What other libraries' optimizers import from `optim.optimizer`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import penlight
from penlight import Tensor

# They put these in their docstrings.
_params_doc = "params (iterable): the tensors to optimize, or dicts that describe groups of them"
_maximize_doc = "maximize (bool, optional): whether to climb the gradient"
_differentiable_doc = "differentiable (bool, optional): whether autograd records the step"
_foreach_doc = "foreach (bool, optional): whether to update a group by ops on lists of tensors"
_fused_doc = "fused (bool, optional): whether to update a group by one kernel"
_capturable_doc = "capturable (bool, optional): whether the counts of steps are on the parameters' device"


def _use_grad_for_differentiable(func: Callable[..., Any]) -> Callable[..., Any]:
    """Decorates a `step`, so that autograd records it only for a `differentiable` optimizer."""

    @wraps(func)
    def step(self: Any, *args: Any, **kwargs: Any) -> Any:
        with penlight.set_grad_enabled(bool(self.defaults.get("differentiable"))):
            return func(self, *args, **kwargs)

    return step


def _get_value(x: Any) -> Any:
    return x.item() if isinstance(x, Tensor) else x


def _to_scalar(x: Any) -> Any:
    return x.squeeze() if isinstance(x, Tensor) and x.ndim else x


def _stack_if_compiling(x: Any) -> Any:
    return x


def _disable_dynamo_if_unsupported(single_tensor_fn: Any = None) -> Callable[..., Any]:
    return lambda func: func


def _get_scalar_dtype(is_fused: bool | None = None) -> penlight.dtype:
    is_wide = not is_fused and penlight.get_default_dtype() == penlight.float64
    return penlight.float64 if is_wide else penlight.float32


def _get_capturable_supported_devices(supports_xla: bool = True) -> list[str]:
    return ["cuda"]


def _default_to_fused_or_foreach(
    params: Any, differentiable: bool, use_fused: bool = False
) -> tuple[bool, bool]:
    """Neither, since an op on a list is a loop over its tensors."""
    return False, False


def _view_as_real(params: list[Tensor], *state_and_grads: list[Tensor]) -> None:
    """Replaces each complex parameter, and what stands in its place in the other lists, by a real view."""
    for at in [at for at, param in enumerate(params) if param.is_complex()]:
        for row in (params, *state_and_grads):
            row[at] = penlight.view_as_real(row[at])
