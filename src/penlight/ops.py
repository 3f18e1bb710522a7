"""Ops by name, as `ops.NAMESPACE.NAME.OVERLOAD`: ATen's, and those that `library` has defined."""

from __future__ import annotations

from typing import NoReturn

from penlight._aten import overloads as _overloads
from penlight._aten.table import aten

__all__ = ["aten", "load_library"]


def load_library(path: str) -> NoReturn:
    """Raises OSError, as for a library that does not load."""
    raise OSError(f"{path} was compiled against PyTorch's C++ library, so penlight cannot load it")


def __getattr__(name: str) -> _overloads.Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _overloads.namespace(name)
