"""Transforms of functions: derivatives, mapping over a batch, and modules as functions of their state."""

from penlight._names import discovery
from penlight.func._derivatives import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from penlight.func._modules import functional_call, stack_module_state
from penlight.func._vmap import vmap

__all__ = [
    "functional_call", "grad", "grad_and_value", "hessian", "jacfwd", "jacrev", "jvp", "linearize",
    "stack_module_state", "vjp", "vmap",
]  # fmt: skip


discovery.explain_gaps(__name__)
