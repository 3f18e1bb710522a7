"""Finds the classes and functions that a checkpoint names, as far as the file is trusted."""

from __future__ import annotations

import pickle
import pkgutil
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import penlight
from penlight.serialization._allowed import find_allowed
from penlight.serialization._names import from_torch, is_torch, modern, to_torch
from penlight.serialization._refusals import check_provided
from penlight.serialization._stand_ins import STAND_IN_FUNCTIONS, stand_in_class

_IN_PYTHON: Any = pickle._Unpickler


@lru_cache(maxsize=8)
def _class_for(base: Any) -> Any:
    stock: Any = _IN_PYTHON if issubclass(base, _IN_PYTHON) else pickle.Unpickler

    class Translating(stock):
        """Comes after a user's class, which thus sees the file's names, and whose `super()` gets ours."""

        def find_class(self, module: str, name: str) -> Any:
            return super().find_class(*from_torch(module, name))

    bases = (Translating,) if base is stock else (base, Translating) if issubclass(base, stock) else (base,)

    class Unpickler(*bases):  # type: ignore[misc]
        def find_class(self, module: str, name: str) -> Any:
            return self.checkpoint_find(module, name, super().find_class)

        def persistent_load(self, reference: Any) -> Any:
            return self.checkpoint_resolve(reference)

    return Unpickler


def unpickler(
    base: type, stream: Any, find: Callable[..., Any], resolve: Callable[[Any], Any], options: dict[str, Any]
) -> Any:
    """`find` takes a module, a name and the `find_class` of `base`. `resolve` takes a persistent id."""
    made = _class_for(base)(stream, **options)
    made.checkpoint_find, made.checkpoint_resolve = find, resolve
    return made


def find_trusted(module: str, name: str, import_it: Callable[[str, str], Any]) -> Any:
    """Imports anything. As in PyTorch, a user's unpickler is not asked about the types of storages."""
    check_provided(f"{module}.{name}")
    if not is_torch(module):
        return import_it(module, name)
    if name.endswith("Storage") and (kind := find_allowed(module, name)):
        return kind
    try:
        found = import_it(module, name)
    except ModuleNotFoundError as error:
        if not is_torch(error.name or ""):
            raise
    else:
        home = getattr(found, "__module__", None) or type(found).__module__
        if sys.modules.get("torch", penlight) is penlight or not is_torch(home):
            return found
    # An unpickler that imports by itself finds no `torch`, or finds PyTorch.
    return pkgutil.resolve_name(":".join(from_torch(module, name)))


def find_weights(module: str, name: str) -> Any:
    module, name = modern(module, name)
    check_provided(f"{module}.{name}")
    if (allowed := find_allowed(module, name)) is not None:
        return allowed
    raise pickle.UnpicklingError(
        f"the checkpoint names {module}.{name}, which weights_only=True does not allow. "
        "If that is safe to call, pass it to torch.serialization.add_safe_globals; "
        "if you trust the whole file to run code, pass weights_only=False"
    )


def find_inert(module: str, name: str, unsafe_names: dict[str, None]) -> Any:
    """What is allowed, or else a stand-in, whose name is noted."""
    module, name = modern(module, name)
    if (allowed := find_allowed(module, name)) is None:
        unsafe_names[f"{module}.{name}"] = None
    if function := STAND_IN_FUNCTIONS.get(f"{to_torch(module)}.{name}"):
        return function
    return stand_in_class(module, name) if allowed is None else allowed
