"""The ops that `library.custom_op` has defined, as `ops.NAMESPACE.NAME`. PyTorch's own are not here."""

from __future__ import annotations

from typing import Any, NoReturn

_defined: dict[str, Any] = {}


class _Namespace:
    def __init__(self, name: str) -> None:
        self.name = name

    def __getattr__(self, name: str) -> Any:
        path = f"{vars(self).get('name')}::{name}"
        if path not in _defined:
            raise AttributeError(f"penlight has no op {path}; only those from library.custom_op are in `ops`")
        return _defined[path]


def load_library(path: str) -> NoReturn:
    """Raises OSError, as for a library that does not load."""
    raise OSError(f"{path} was compiled against PyTorch's C++ library, so penlight cannot load it")


def __getattr__(name: str) -> _Namespace:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name)
