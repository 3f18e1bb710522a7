"""Exchanges a member of a module without the checks and hooks of assignment."""

from __future__ import annotations

from typing import Any

from penlight import Tensor
from penlight.nn.modules.module import Module

_MISSING: Any = object()  # stands for a name that the module does not have


def swap_tensor(module: Module, name: str, tensor: Tensor | None, allow_missing: bool = False) -> Any:
    """Puts `tensor` under the name, and returns what was there."""
    if not isinstance(module, Module) or not (tensor is _MISSING or isinstance(tensor, Tensor | None)):
        raise TypeError(f"swap_tensor needs a module and a tensor, not a {type(module)} and a {type(tensor)}")
    if not name or "." in name:
        raise KeyError(f"a member's name must be non-empty and free of dots, but got {name!r}")
    table = next((each for each in (module._parameters, module._buffers) if name in each), None)
    if table is not None:
        former = table[name]
    else:
        former = getattr(module, name, _MISSING) if allow_missing else getattr(module, name)
        if not (former is _MISSING or isinstance(former, Tensor | None)):
            raise TypeError(f"'{name}' of {type(module).__name__} is not a tensor")
    if tensor is _MISSING:
        if former is not _MISSING:
            delattr(module, name)
    elif table is None:
        setattr(module, name, tensor)
    else:
        table[name] = tensor
    return former
