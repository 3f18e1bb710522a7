"""Weight normalisation by a hook: a weight is a direction `v` times a length `g`."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

from penlight import Tensor
from penlight.nn.parameter import Parameter
from penlight.nn.utils._derived import DerivedWeight

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module

M = TypeVar("M", bound="Module")

WHOLE = -1  # as `dim`, it asks for one norm of the whole tensor, not for the last dimension


def lengths(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`, shaped to broadcast."""
    if dim == WHOLE:
        return weight.norm()
    if not -weight.dim() <= dim < weight.dim():
        raise IndexError(f"weight_norm: dim={dim} is outside a weight of shape {tuple(weight.shape)}")
    others = [at for at in range(weight.dim()) if at != dim % weight.dim()]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def rescaled(g: Tensor, v: Tensor, dim: int) -> Tensor:
    return v * (g / lengths(v, dim))


class WeightNorm(DerivedWeight):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, WHOLE if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        g, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        return rescaled(g, v, self.dim)

    @staticmethod
    def apply(module: Module, name: str, dim: int | None) -> WeightNorm:
        hook, weight = WeightNorm(name, dim), WeightNorm.source(module, name).detach()
        parts = lengths(weight, hook.dim), weight
        delattr(module, name)
        for suffix, part in zip(hook.suffixes, parts):
            module.register_parameter(name + suffix, Parameter(part))
        hook(module, ())
        module.register_forward_pre_hook(hook)
        return hook


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Trains `name` as `name_g * name_v / |name_v|`, with a norm per slice along `dim`."""
    WeightNorm.apply(module, name, dim)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Makes `name` a plain parameter again, with its present value."""
    WeightNorm.undo(module, name)
    return module
