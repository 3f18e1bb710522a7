"""Finds the libraries that looked for `torch` before there was one, and will not look again."""

from __future__ import annotations

import re
import sys
from contextlib import suppress
from types import ModuleType

# Libraries keep the answer under a name such as TORCH_AVAILABLE or has_torch, or behind this function.
_FLAG = re.compile(r"_*((has|have)_(py)?torch|(is_)?(py)?torch_(available|installed))", re.IGNORECASE)
_PROBE = "is_torch_available"


def _denies_torch(name: str, value: object) -> bool:
    if name == _PROBE and callable(value):
        with suppress(Exception):  # a function that fails gives no answer
            return value() is False
    return value is False and _FLAG.fullmatch(name) is not None


def libraries_without_torch() -> set[str]:
    """The installed packages, among those imported, that say `torch` is absent although it is on the path."""
    found = set()
    for path, module in list(sys.modules.items()):
        if issubclass(type(module), ModuleType):
            names = object.__getattribute__(module, "__dict__")  # vars() would load a lazy module
            if any(_denies_torch(*item) for item in list(names.items()) if isinstance(item[0], str)):
                found.add(path.partition(".")[0])
    if found:
        from importlib.metadata import packages_distributions

        found &= packages_distributions().keys()
    return found
