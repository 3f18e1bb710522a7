"""Gives an optimizer's module its step as a function, as `optim.adam.adam`, when that is first asked for."""

from __future__ import annotations

import sys
from importlib import import_module
from typing import Any

from penlight._names.discovery import submodule


def offer_step(optimizer: type) -> None:
    """Loading `_functional` at once would load every optimizer for a program that needs one."""
    module, step = optimizer.__module__, optimizer.__name__.lower()

    def member(name: str) -> Any:
        if name == step:
            return getattr(import_module("penlight.optim._functional"), name)
        return submodule(module, name)

    vars(sys.modules[module]).update(__getattr__=member, __all__=[optimizer.__name__, step])
