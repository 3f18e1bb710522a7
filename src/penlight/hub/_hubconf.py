"""Runs a folder's `hubconf.py`, whose functions are its entry points."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from types import ModuleType
from typing import Any


@contextmanager
def hubconf_in(folder: str | os.PathLike[str]) -> Iterator[ModuleType]:
    """Within the block, the folder's other modules can be imported."""
    folder = os.path.abspath(folder)
    loader = SourceFileLoader("hubconf", os.path.join(folder, "hubconf.py"))
    module = module_from_spec(spec_from_loader(loader.name, loader))  # type: ignore[arg-type]
    sys.path.insert(0, folder)
    sys.path_importer_cache.pop(folder, None)  # it may describe a copy that has been replaced
    try:
        loader.exec_module(module)
        yield module
    finally:
        with suppress(ValueError):
            sys.path.remove(folder)


def entry_point(hubconf: ModuleType, name: str) -> Callable[..., Any]:
    if not isinstance(name, str):
        raise ValueError(f"an entry point is given by its name, not by {name!r}")
    needed = getattr(hubconf, "dependencies", None) or ()
    if missing := [package for package in needed if package not in sys.modules and not find_spec(package)]:
        raise RuntimeError(f"{hubconf.__file__} needs packages that are not installed: {', '.join(missing)}")
    if not callable(found := getattr(hubconf, name, None)):
        raise RuntimeError(f"{hubconf.__file__} has no entry point {name!r}; it has {entry_points(hubconf)}")
    return found


def entry_points(hubconf: ModuleType) -> list[str]:
    return [name for name in dir(hubconf) if callable(getattr(hubconf, name)) and not name.startswith("_")]
