"""Calls modules as functions of their parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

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
    owner = module.get_submodule(parent)
    owner = owner._modules.get("_orig_mod", owner)  # a compiled module passes attributes through
    if name in owner._modules or isinstance(getattr(type(owner), name, None), property):
        raise TypeError(
            f"functional_call: '{path}' is not a stored tensor; use the names of named_parameters()"
        )
    return next((table for table in (owner._parameters, owner._buffers) if name in table), vars(owner)), name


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
    given = _merged(parameter_and_buffer_dicts)
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    if tie_weights:
        given = _with_ties(given, own)
    if strict and given.keys() != own.keys():
        missing, unexpected = sorted(own.keys() - given.keys()), sorted(given.keys() - own.keys())
        raise RuntimeError(f"functional_call: missing keys {missing}, unexpected keys {unexpected}")
    slots = [_slot(module, path) for path in given]
    originals = [table.get(name, _ABSENT) for table, name in slots]
    positional = args if isinstance(args, tuple) else () if args is None else (args,)
    try:
        for (table, name), tensor in zip(slots, given.values()):
            table[name] = tensor
        return module(*positional, **(kwargs or {}))
    finally:
        left = {path: table.get(name, given[path]) for path, (table, name) in zip(given, slots)}
        for (table, name), original in zip(slots, originals):
            if original is _ABSENT:
                table.pop(name, None)
            else:
                table[name] = original
        for part in _parts(parameter_and_buffer_dicts):
            for path in [path for path in part if left[path] is not given[path]]:
                part[path] = left[path]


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
