"""Calls modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import TYPE_CHECKING, Any

import penlight
from penlight import Tensor, stack

if TYPE_CHECKING:
    from penlight.nn import Module

_ABSENT = object()


def _parts(given: Any) -> Sequence[Any]:
    return given if isinstance(given, Sequence) else [given]


def _merged(given: Any) -> dict[str, Tensor | None]:
    parts = _parts(given)
    if not all(isinstance(part, Mapping) for part in parts):
        raise ValueError(
            f"functional_call: needs a dict of tensors or a sequence of them, not {type(given).__name__}"
        )
    merged: dict[str, Tensor | None] = {}
    for part in parts:
        for name, tensor in part.items():
            if name in merged:
                raise ValueError(f"functional_call: '{name}' is in more than one of the dicts")
            if not isinstance(tensor, Tensor | None):
                raise TypeError(f"functional_call: '{name}' must be a tensor, not {type(tensor).__name__}")
            merged[name] = tensor
    return merged


def _with_ties(given: dict[str, Tensor | None], own: dict[str, Tensor]) -> dict[str, Tensor | None]:
    """`given`, with each value also under the other names of the tensor that it replaces."""
    chosen: dict[int, str] = {}
    for name in given.keys() & own.keys():
        other = chosen.setdefault(id(own[name]), name)
        if given[other] is not given[name]:
            raise ValueError(
                f"functional_call: '{other}' and '{name}' are tied; give one, or pass tie_weights=False"
            )
    return given | {name: given[chosen[id(tensor)]] for name, tensor in own.items() if id(tensor) in chosen}


def _slot(module: Module, path: str) -> tuple[dict[str, Any], str]:
    """The dict that holds the tensor at `path`, and its key there."""
    parent, _, name = path.rpartition(".")
    owner: Any = reduce(getattr, filter(None, parent.split(".")), module)
    if not hasattr(owner, "_modules"):
        raise AttributeError(f"functional_call: '{parent}' is not a module")
    owner = owner._modules.get("_orig_mod", owner)  # a compiled module passes attributes through
    if name in owner._modules or isinstance(getattr(type(owner), name, None), property):
        raise TypeError(
            f"functional_call: '{path}' is not a stored tensor; use the names of named_parameters()"
        )
    return next((table for table in (owner._parameters, owner._buffers) if name in table), vars(owner)), name


@contextmanager
def _reparametrize_module(
    module: Module, parameters_and_buffers: Any, tie_weights: bool = False, strict: bool = False
) -> Iterator[None]:
    """A block in which the module has the given tensors in place of its own."""
    given = _merged(parameters_and_buffers)
    own: dict[str, Tensor] = {}
    if tie_weights or strict:
        own.update(
            [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        )
    if tie_weights:
        given = _with_ties(given, own)
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    slots = [_slot(module, path) for path in given]
    originals = [table.get(name, _ABSENT) for table, name in slots]
    try:
        for (table, name), tensor in zip(slots, given.values()):
            table[name] = tensor
        yield
    finally:
        left = {path: table.get(name, given[path]) for path, (table, name) in zip(given, slots)}
        for (table, name), original in zip(slots, originals):
            if original is _ABSENT:
                table.pop(name, None)
            else:
                table[name] = original
        for part in _parts(parameters_and_buffers):
            for path in [path for path in part if left[path] is not given[path]]:
                part[path] = left[path]


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: Mapping[str, Tensor] | Sequence[Mapping[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Calls `module` with the given tensors in place of its own, which are back afterwards.

    With `strict`, the names must be exactly those of the module's parameters and buffers. A tensor that
    `forward` assigns to a given name replaces the one in the caller's dict.
    """
    positional = args if isinstance(args, tuple) else () if args is None else (args,)
    with _reparametrize_module(module, parameter_and_buffer_dicts, tie_weights, strict):
        return module(*positional, **(kwargs or {}))


def stack_module_state(models: Sequence[Module]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The parameters and the buffers of like models, as new leaves with a first dimension for the model."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise RuntimeError("stack_module_state needs one or more models of one class, all in the same mode")

    def stacked(states: list[dict[str, Any]]) -> dict[str, Tensor]:
        if len({tuple((name, x.requires_grad) for name, x in state.items()) for state in states}) != 1:
            raise RuntimeError("stack_module_state: the models differ in their names or in requires_grad")
        return {
            name: stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
            for name, first in states[0].items()
        }

    parameters = stacked([dict(model.named_parameters()) for model in models])
    return parameters, stacked([dict(model.named_buffers()) for model in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Takes the running statistics out of every BatchNorm, since a transform cannot update them."""
    for module in root.modules():
        if isinstance(module, penlight.nn.modules.batchnorm._BatchNorm):
            for name in ("running_mean", "running_var", "num_batches_tracked"):
                setattr(module, name, None)
            module.track_running_stats = False
    return root
