"""Transforms of functions: derivatives, mapping over a batch, and modules as functions of their state."""

from typing import TYPE_CHECKING, Any

from penlight import Tensor
from penlight._dispatch.levels import all_slices, parts_of
from penlight._functorch._runs import get_unwrapped
from penlight._functorch.vmap import vmap
from penlight._names import discovery
from penlight.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from penlight.func._modules import functional_call, replace_all_batch_norm_modules_, stack_module_state

if TYPE_CHECKING:
    from penlight.func._functionalize import functionalize

__all__ = [
    "debug_unwrap", "functional_call", "functionalize", "grad", "grad_and_value", "hessian", "jacfwd",
    "jacrev", "jvp", "linearize", "replace_all_batch_norm_modules_", "stack_module_state", "vjp", "vmap",
]  # fmt: skip


def debug_unwrap(tensor: Tensor, *, recurse: bool = True) -> Tensor:
    """The values under a transform, to look at. A vmap's slices lie along the first dimension."""
    return all_slices(tensor) if recurse or not parts_of(tensor) else get_unwrapped(tensor)


def __getattr__(name: str) -> Any:
    if name == "functionalize":  # it loads ATen's table
        return discovery.submodule(__name__, "_functionalize").functionalize
    return discovery.submodule(__name__, name)
