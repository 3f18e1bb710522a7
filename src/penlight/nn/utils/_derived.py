"""Weights that a hook computes from other tensors before each call of their module."""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

from penlight import Tensor
from penlight.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from penlight.nn.modules.module import Module


class DerivedWeight:
    """A forward pre-hook that sets the attribute `name` from the members `name + suffix`."""

    name: str
    suffixes: tuple[str, ...]

    @property
    def derived_name(self) -> str:
        return self.name

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: object) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def _hooks(cls, module: Module, name: str) -> list[tuple[int, Self]]:
        hooks = module._forward_pre_hooks.items()
        return [(key, hook) for key, hook in hooks if isinstance(hook, cls) and hook.name == name]

    @classmethod
    def source(cls, module: Module, name: str) -> Tensor:
        """The parameter that is about to be replaced."""
        if cls._hooks(module, name):
            raise RuntimeError(f"'{name}' of {type(module).__name__} is under {cls.__name__} already")
        weight = getattr(module, name)
        if weight is None or is_lazy(weight):
            raise ValueError(f"'{name}' of {type(module).__name__} has no values yet to normalise")
        return module.get_parameter(name)

    def _final_weight(self, module: Module) -> Tensor:
        return self.compute_weight(module)

    def remove(self, module: Module) -> None:
        """Replaces this hook's members by a parameter with their present value. The hook itself stays."""
        value = self._final_weight(module)
        for suffix in ("", *self.suffixes):
            delattr(module, self.name + suffix)
        setattr(module, self.name, Parameter(value.detach()))

    @classmethod
    def undo(cls, module: Module, name: str) -> None:
        if not (found := cls._hooks(module, name)):
            raise ValueError(f"'{name}' of {type(module).__name__} is not under {cls.__name__}")
        key, hook = found[0]
        hook.remove(module)
        del module._forward_pre_hooks[key]
