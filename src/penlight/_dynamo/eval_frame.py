"""What `compile` makes of a module."""

from __future__ import annotations

from typing import Any

from penlight._names import upcalls
from penlight.nn.modules._members import TABLES
from penlight.nn.modules.module import Module

_OWN = frozenset({*vars(Module()), "forward", "_orig_mod"} - {"training"})


class CompilerState:
    """Stands for each part of PyTorch's compiler that it pickles with a compiled module."""

    def __init__(self, *settings: Any) -> None:
        pass

    def __getattr__(self, name: str) -> None:
        if name.startswith("__"):
            raise AttributeError(name)


class OptimizedModule(Module):
    """Calls `_orig_mod` eagerly, and passes attributes through to it. State keys begin with `_orig_mod.`."""

    _orig_mod: Any

    def __init__(self, mod: Module, dynamo_ctx: CompilerState | None = None) -> None:
        super().__init__()
        del vars(self)["training"]
        self._orig_mod = mod

    @staticmethod
    def dynamo_ctx(fn: Any) -> Any:
        """What libraries apply to more methods of the module, to compile them alike."""
        return fn

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self._orig_mod(*args, **kwargs)

    def _is_own(self, name: str) -> bool:
        return name in _OWN or any(name in vars(self).get(each, ()) for each in TABLES)

    def __getattr__(self, name: str) -> Any:
        if self._is_own(name) or name.startswith("__"):
            return super().__getattr__(name)
        return getattr(self._orig_mod, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_own(name) or name == "__class__":
            super().__setattr__(name, value)
        else:
            setattr(self._orig_mod, name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_own(name):
            super().__delattr__(name)
        else:
            delattr(self._orig_mod, name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """As a call of `compile`, which PyTorch can make too, unless the wrapper has members or hooks."""
        if type(self) is OptimizedModule and vars(self) == vars(OptimizedModule(self._orig_mod)):
            return upcalls.compile, (self._orig_mod,)
        return super().__reduce_ex__(protocol)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        del vars(self)["training"]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *dir(self._orig_mod)})

    def __bool__(self) -> bool:
        return bool(self._orig_mod)

    def __len__(self) -> int:
        return len(self._orig_mod)

    def __getitem__(self, key: Any) -> Any:
        return self._orig_mod[key]
