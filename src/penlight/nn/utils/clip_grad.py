"""Limits the size of gradients, in place."""

from __future__ import annotations

from collections.abc import Iterable

import penlight
from penlight import Tensor

_NORM_FLOOR = 1e-6  # keeps the scale finite when every gradient is zero


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all elements of `tensors` as one vector."""
    order = float(norm_type)
    with penlight.no_grad():
        norms = [tensor.norm(order) for tensor in _listed(tensors)]
        norms = [norm.to(norms[0].device) for norm in norms]
        total = penlight.stack(norms).norm(order) if norms else penlight.zeros(())
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the total norm is {total.item()}, and error_if_nonfinite is set")
    return total


def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scales the gradients by `max_norm / total_norm` if that is below one."""
    with penlight.no_grad():
        scale = float(max_norm) / (total_norm + _NORM_FLOOR)
        if not scale.is_cpu:  # where looking at the scale would cost more than applying it
            scale = scale.clamp(max=1)
        if not (scale.is_cpu and scale >= 1):  # a NaN norm spoils every gradient, so it cannot pass unseen
            for gradient in _gradients(parameters):
                gradient.mul_(scale.cpu() if gradient.is_cpu else scale)


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Returns the norm that they had."""
    listed = _listed(parameters)
    total = get_total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(listed, max_norm, total)
    return total


def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Holds each element of each gradient to [-clip_value, clip_value]."""
    with penlight.no_grad():
        for gradient in _gradients(parameters):
            gradient.clamp_(-float(clip_value), float(clip_value))


clip_grad_norm = clip_grad_norm_
