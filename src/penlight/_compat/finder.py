"""The import hook under which `torch.X` and `penlight.X` are one module object.

A module is only ever executed under its penlight name, and gains its torch name as soon as it has loaded.
Waiting for the first `import torch.a.b` would not do: Python would then bind `b` in the package again, and
replace a function that shares its module's name, as `autograd.gradcheck` does.
"""

from __future__ import annotations

import os
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import FunctionType

import penlight
from penlight._names import pickled

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import CodeType, ModuleType
    from typing import Any

_PICKLED_BY_NAME = (type, FunctionType, type(penlight.add), type(penlight.Tensor.sum))


def _torch_name(name: str) -> str:
    return "torch" + name.removeprefix("penlight")


def _is_ours(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).partition(".")[0] == "penlight"


def _rename(value: Any, home: str) -> None:
    try:
        value.__module__ = home
    except (TypeError, AttributeError):  # a native class
        return
    for member in vars(value).values() if isinstance(value, type) else ():
        # A scheduler holds one of its static methods, which is found through the class.
        function = member.__func__ if type(member) is staticmethod else None
        if type(function) is FunctionType and function.__qualname__.startswith(f"{value.__qualname__}."):
            function.__module__ = home


def _rename_members(namespace: Any) -> None:
    """Makes classes and functions say that they live in `torch`, so that PyTorch opens any pickle of them."""
    for value in list(vars(namespace).values()):
        if issubclass(type(value), _PICKLED_BY_NAME) and _is_ours(value):
            _rename(value, _torch_name(value.__module__))


def _give_torch_name(name: str, module: ModuleType) -> None:
    sys.modules[_torch_name(name)] = module
    _rename_members(module)


class _MovedLoader:
    """Makes a module that only PyTorch's pickles name, whose members penlight has elsewhere."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        home = import_module(pickled.HOMES[name])

        def member(wanted: str) -> Any:
            if wanted.startswith("__"):
                raise AttributeError(wanted)
            return getattr(home, pickled.name_at_home(name, wanted))

        vars(module)["__getattr__"] = member


class _TwoNameLoader:
    """Loads a penlight module with its own loader, then enters it under its torch name too."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        name = self._spec.name
        _give_torch_name(name, sys.modules.get(name, module))


class _AliasLoader:
    """Answers a torch name with the penlight module.

    Python stamps the torch name on a blank module, then takes whatever has replaced it in sys.modules.
    """

    def __init__(self, real: ModuleSpec) -> None:
        self._real: Any = real

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, blank: ModuleType) -> None:
        sys.modules[blank.__name__] = import_module(self._real.name)

    def get_code(self, name: str) -> CodeType | None:
        """What `python -m torch.X` runs."""
        return self._real.loader.get_code(self._real.name)


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("torch."):
            return self._alias_spec(name, path)
        spec = self._real_spec(name, path) if name.startswith("penlight.") else None
        if spec is not None and spec.loader is not None:
            spec.loader = _TwoNameLoader(spec)  # type: ignore[assignment]
        return spec

    def _real_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        return next(filter(None, (finder.find_spec(name, path) for finder in others)), None)

    def _alias_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        real_name = "penlight" + name.removeprefix("torch")
        real = self._real_spec(real_name, path)
        if real is None and real_name in sys.modules:  # made by its package, with no file of its own
            real = ModuleSpec(real_name, None)
        if real is None and name in pickled.HOMES:
            return ModuleSpec(name, _MovedLoader())  # type: ignore[arg-type]
        if real is None:
            # Libraries probe for optional parts with importlib.util.find_spec, which must answer None.
            if sys._getframe(3).f_code.co_name != "_find_and_load_unlocked":
                return None
            message = f"No module named {name!r}: `torch` is penlight here, which has no {real_name}"
            raise ModuleNotFoundError(message, name=name)
        spec = ModuleSpec(name, _AliasLoader(real), origin=real.origin)  # type: ignore[arg-type]
        spec.submodule_search_locations = real.submodule_search_locations
        return spec


_FINDER = _Finder()


def alias_modules() -> None:
    """Gives every penlight module, loaded already or later, its torch name."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "penlight":
            _give_torch_name(name, module)
    _rename_members(penlight.Tensor)
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # transformers would fetch code that links to libtorch
    # PyTorch's pickles look in its native module for these, and take it for a package.
    vars(penlight._C).update(Generator=penlight.Generator, _VariableFunctionsClass=penlight, __path__=[])
