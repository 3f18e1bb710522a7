"""Modules that take their parameters as arguments, for the package `functorch`."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor, nn
from penlight.func import functional_call

__all__ = [
    "FunctionalModule",
    "FunctionalModuleWithBuffers",
    "combine_state_for_ensemble",
    "make_functional",
    "make_functional_with_buffers",
]

Tensors = tuple[Tensor, ...]


class FunctionalModuleWithBuffers(nn.Module):
    """Is called with the parameters, the buffers, and then the model's own arguments."""

    def __init__(
        self, stateless_model: nn.Module, param_names: Sequence[str], buffer_names: Sequence[str]
    ) -> None:
        super().__init__()
        self.stateless_model, self.param_names, self.buffer_names = stateless_model, param_names, buffer_names

    def forward(self, params: Sequence[Tensor], buffers: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        state = dict(zip([*self.param_names, *self.buffer_names], [*params, *buffers], strict=True))
        return functional_call(self.stateless_model, state, args, kwargs)


class FunctionalModule(nn.Module):
    """Is called with the parameters, and then the model's own arguments."""

    def __init__(self, stateless_model: nn.Module, param_names: Sequence[str]) -> None:
        super().__init__()
        self.stateless_model, self.param_names = stateless_model, param_names

    def forward(self, params: Sequence[Tensor], *args: Any, **kwargs: Any) -> Any:
        return functional_call(
            self.stateless_model, dict(zip(self.param_names, params, strict=True)), args, kwargs
        )


def make_functional_with_buffers(
    model: nn.Module, disable_autograd_tracking: bool = False
) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """A copy of the model without its state, and copies of its parameters and buffers."""
    twin = copy.deepcopy(model).requires_grad_(False) if disable_autograd_tracking else copy.deepcopy(model)
    params, buffers = dict(twin.named_parameters()), dict(twin.named_buffers())
    function = FunctionalModuleWithBuffers(twin.to("meta"), tuple(params), tuple(buffers))
    return function, tuple(params.values()), tuple(buffers.values())


def make_functional(
    model: nn.Module, disable_autograd_tracking: bool = False
) -> tuple[FunctionalModule, Tensors]:
    """The same for a model that has no buffers."""
    function, params, buffers = make_functional_with_buffers(model, disable_autograd_tracking)
    if buffers:
        raise RuntimeError("make_functional: the model has buffers; use make_functional_with_buffers")
    return FunctionalModule(function.stateless_model, function.param_names), params


def combine_state_for_ensemble(
    models: Sequence[nn.Module],
) -> tuple[FunctionalModuleWithBuffers, Tensors, Tensors]:
    """The function of like models, and their states stacked along a first dimension, for `vmap`."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("an ensemble needs one or more models of one class, all in the same mode")
    functions, params, buffers = zip(*map(make_functional_with_buffers, models))
    return functions[0], tuple(map(penlight.stack, zip(*params))), tuple(map(penlight.stack, zip(*buffers)))
