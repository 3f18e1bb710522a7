"""Loads a package's modules when they are first asked for, and says so when a name is missing."""

import importlib
import sys
from functools import partial
from typing import Any

from penlight._names import import_only

# Libraries ask `hasattr` on every step, and a search of the disk is slow.
_absent: set[str] = set()


def submodule(package: str, name: str) -> Any:
    """For a module's `__getattr__`: the submodule or import-only name, or an error that it is missing."""
    path = f"{package}.{name}"
    is_special = name.startswith("__") and name not in ("__config__", "__future__")
    if path not in _absent and name.isidentifier() and not is_special:
        try:
            return importlib.import_module(path)
        except ModuleNotFoundError as error:
            if error.name != path:
                raise
        try:
            return import_only.provide(sys.modules[package], name)
        except KeyError:
            _absent.add(path)
    raise AttributeError(f"{package} has no {name!r}; if PyTorch has it, penlight does not provide it")


def explain_gaps(module: str) -> None:
    """Makes a module say so when it is asked for a name that it lacks.

    A package also finds its submodules this way after an interrupted import: it is then run again, and Python
    does not bind in it those that had loaded.
    """
    vars(sys.modules[module])["__getattr__"] = partial(submodule, module)


def _from_successor(name: str) -> Any:
    """After an interrupted `import penlight`, the modules that had loaded hold a package left half made."""
    if sys.modules.get("penlight", _first_package) is _first_package:
        raise AttributeError(f"penlight has no {name!r} until it has finished loading")
    return getattr(sys.modules["penlight"], name)


_first_package = sys.modules["penlight"]
vars(_first_package).setdefault("__getattr__", _from_successor)  # an import that finishes replaces it
