"""Leaves a model as it was found, whatever its forward pass does to it."""

from __future__ import annotations

import contextlib
import copy
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from typing import Any

from penlight import _C
from penlight._core.generator import default_states, restore_default_states
from penlight._core.tensor import Tensor


def _is_lazy(tensor: Tensor) -> bool:
    return hasattr(type(tensor), "materialize")


def owner_of(function: Any) -> Any:
    """A module itself, or the module that a method belongs to. A function has none."""
    owner = getattr(function, "__self__", function)
    return owner if isinstance(owner, _C.ModuleBase) else None


def named_tensors(owner: Any) -> dict[str, Tensor]:
    """Its parameters, its buffers and then its other tensors, under every path that leads to them."""
    if owner is None:
        return {}
    found = dict(owner.named_parameters(remove_duplicate=False)) | dict(
        owner.named_buffers(remove_duplicate=False)
    )
    if lazy := [name for name, tensor in found.items() if _is_lazy(tensor)]:
        raise RuntimeError(f"{lazy[0]} has no shape yet; call the model on an input before exporting it")
    for path, module in owner.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, Tensor):
                found.setdefault(f"{path}.{name}".lstrip("."), value)
    return found


@contextlib.contextmanager
def untouched(owner: Any, written: Sequence[Tensor] = ()) -> Iterator[None]:
    """Puts back the modules' attributes, the memory that their tensors view, and the generator's state.

    The tensors that will be `written` are given copies of their values for the while.
    """
    modules = [] if owner is None else list(owner.modules())
    members = [member for module in modules for member in (vars(module), *vars(module).values())]
    tables = [
        (member, copy.copy(member)) for member in members if type(member) in (dict, OrderedDict, list, set)
    ]
    held = [item for table, _ in tables for item in (table.values() if isinstance(table, dict) else table)]
    plain = (item for item in (*held, *written) if isinstance(item, Tensor) and not _is_lazy(item))
    views = [(item, item.data) for item in plain if item.layout is Tensor.layout and not item._is_wrapper()]
    drawn = default_states()
    try:
        for tensor in written:
            tensor.data = tensor.data.clone()
        yield
    finally:
        restore_default_states(drawn)
        for tensor, data in views:
            if not _C.same_storage(tensor, data):
                tensor.data = data
        for table, content in tables:
            if _identities(table) != _identities(content):
                table.clear()
                (table.extend if isinstance(table, list) else table.update)(content)


def _identities(table: Any) -> list[int]:
    return list(map(id, (*table, *table.values()) if isinstance(table, dict) else table))
