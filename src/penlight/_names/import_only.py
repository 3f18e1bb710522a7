"""Names that exist only so that other libraries import. They are built from the table in `import_only_table`.

A real module or name of penlight always wins over one from the table.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from penlight._names.import_only_table import DECORATORS, HINTS, MISSING_FROM_TENSOR, REFUSED, VALUES

_TABLES = (REFUSED, DECORATORS, HINTS, VALUES)


def _refusal(path: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(
            f"penlight does not provide torch.{path}; the name exists only so that libraries can import it"
        )

    return refuse


def _make(module: str, name: str) -> Any:
    made: Any
    if name in VALUES.get(module, ()):
        return VALUES[module][name]
    if name in DECORATORS.get(module, "").split():
        made = lambda fn=None, *args, **options: (lambda fn: fn) if fn is None else fn  # noqa: E731
    elif name in HINTS.get(module, "").split():
        made = lambda *args, **options: None  # noqa: E731
    elif name in REFUSED.get(module, "").split():
        made = _refusal(f"{module}.{name}".lstrip("."))
        if name.lstrip("_")[0].isupper():  # a class, for `isinstance`, annotations and subclasses
            made = type(name, (), {"__init__": made})
        made.is_import_only = True
    else:
        raise KeyError(name)
    made.__name__ = made.__qualname__ = name
    made.__module__ = f"penlight.{module}".rstrip(".")
    return made


def provide(module: ModuleType, name: str) -> Any:
    """Gives the module its name from the table, and returns that. Raises KeyError if there is none."""
    return vars(module).setdefault(name, _make(module.__name__.partition(".")[2], name))


def _provide_all(module: ModuleType) -> None:
    for table in _TABLES:
        names = table.get(module.__name__.partition(".")[2], ())
        for name in names.split() if isinstance(names, str) else names:
            provide(module, name)


class Importer:
    """The last finder on `sys.meta_path`: it makes the table's modules and their parents."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        root, _, rest = name.partition(".")
        if root != "penlight" or not any(f"{key}.".startswith(f"{rest}.") for t in _TABLES for key in t):
            return None
        return ModuleSpec(name, cls, origin="import-only", is_package=True)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        from penlight._names.discovery import submodule

        vars(module)["__getattr__"] = lambda name: submodule(module.__name__, name)
        _provide_all(module)


class _Missing:
    """Says why a tensor lacks one of PyTorch's names. A `__getattr__` would slow down every other name."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, tensor: object, owner: type) -> NoReturn:
        raise AttributeError(f"PyTorch has Tensor.{self._name}, but penlight does not provide it")


def install(core: ModuleType, tensor_class: type) -> None:
    sys.meta_path.append(Importer)
    _provide_all(core)  # at once, for the same reason that Tensor has no `__getattr__`
    for name in MISSING_FROM_TENSOR.split():
        if not hasattr(tensor_class, name):
            setattr(tensor_class, name, _Missing(name))
