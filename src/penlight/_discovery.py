"""Finds a package's modules, so that a new file needs no listing."""

import importlib
import os
from types import ModuleType


def import_all(package: str) -> None:
    folder = os.path.dirname(importlib.import_module(package).__file__ or "")
    for file in sorted(os.listdir(folder)):
        if file.endswith(".py") and not file.startswith("_"):
            importlib.import_module(f"{package}.{file[:-3]}")


def submodule(package: str, name: str) -> ModuleType:
    """For a package's `__getattr__`: imports the submodule, or says plainly that the name is missing."""
    if name.isidentifier() and not name.startswith("__"):
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError as error:
            if error.name != f"{package}.{name}":
                raise
    raise AttributeError(f"{package} has no {name!r}; if PyTorch has it, penlight does not provide it")
