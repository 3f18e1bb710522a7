"""Leaves a model as it was found, whatever its forward pass does to it."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.generator import default_states, restore_default_states
from penlight.nn import Module
from penlight.nn.parameter import is_lazy


def modules_of(model: Any) -> list[Module]:
    """Those of a module, or of the module that a method belongs to. A function has none."""
    owner = getattr(model, "__self__", model)
    return list(owner.modules()) if isinstance(owner, Module) else []


def named_state(modules: Sequence[Module]) -> dict[str, Tensor]:
    """Tied weights come under their first name. Buffers that are not in the state dict have names too."""
    if not modules:
        return {}
    members = dict((*modules[0].named_parameters(), *modules[0].named_buffers()))
    if lazy := [name for name, tensor in members.items() if is_lazy(tensor)]:
        raise RuntimeError(f"{lazy[0]} has no shape yet; call the model on an input before exporting it")
    saved = modules[0].state_dict(keep_vars=True)
    return {name: tensor for name, tensor in saved.items() if isinstance(tensor, Tensor)} | members


@contextlib.contextmanager
def in_mode(modules: Sequence[Module], training: bool | None) -> Iterator[bool]:
    """Sets the mode, unless it is None. Gives whether a `train` of the model's own may change weights."""
    modes = [module.training for module in modules]
    if training is None or all(mode == training for mode in modes):
        yield False
        return
    try:
        modules[0].train(training)
        yield any(type(module).train is not Module.train for module in modules)
    finally:
        for module, mode in zip(modules, modes):
            if module.training != mode:
                module.train(mode)


@contextlib.contextmanager
def untouched(modules: Sequence[Module]) -> Iterator[None]:
    """Puts back the modules' attributes, the memory that their tensors view, and the generator's state."""
    members = [member for module in modules for member in (vars(module), *vars(module).values())]
    tables = [
        (member, copy.copy(member)) for member in members if type(member) in (dict, OrderedDict, list, set)
    ]
    held = [item for table, _ in tables for item in (table.values() if isinstance(table, dict) else table)]
    views = [(item, item.data) for item in held if isinstance(item, Tensor) and not is_lazy(item)]
    drawn = default_states()
    try:
        yield
    finally:
        restore_default_states(drawn)
        for tensor, data in views:
            if not penlight._C.same_storage(tensor, data):
                tensor.data = data
        for table, content in tables:
            if _identities(table) != _identities(content):
                table.clear()
                (table.extend if isinstance(table, list) else table.update)(content)


def _identities(table: Any) -> list[int]:
    return list(map(id, (*table, *table.values()) if isinstance(table, dict) else table))
