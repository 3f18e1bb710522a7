"""The tensors within a model's nested arguments and results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any, TypeAlias

from penlight import Tensor

Path: TypeAlias = tuple[Any, ...]


def _children(value: Any) -> Mapping[Any, Any] | None:
    """Objects such as dataclasses and caches count as their attributes. Modules and functions are leaves."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value))
    if isinstance(value, Tensor | int | float | ModuleType) or callable(value):
        return None
    slots = (name for cls in type(value).__mro__ for name in cls.__dict__.get("__slots__", ()))
    return getattr(value, "__dict__", None) or {
        name: getattr(value, name) for name in slots if hasattr(value, name)
    }


def walk(value: Any, path: Path = (), within: tuple[Any, ...] = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor, and each number that is not an object's attribute, under the keys that lead to it."""
    if any(value is outer for outer in within):
        return
    if (children := _children(value)) is not None:
        for key, child in children.items():
            yield from walk(child, (*path, key), (*within, value))
    elif isinstance(value, Tensor) or (
        isinstance(value, int | float) and all(isinstance(outer, Mapping | tuple | list) for outer in within)
    ):
        yield path, value


def replaced(
    value: Any, function: Callable[[Path, Tensor], Tensor], path: Path = (), within: tuple[Any, ...] = ()
) -> Any:
    """A copy of the containers, with `function` of each tensor. So the model changes none of the caller's."""
    if isinstance(value, Tensor):
        return function(path, value)
    is_container = isinstance(value, dict | tuple | list)
    if any(value is outer for outer in within) or not (
        is_container or any(isinstance(leaf, Tensor) for _, leaf in walk(value))
    ):
        return value
    items = {
        key: replaced(child, function, (*path, key), (*within, value))
        for key, child in (_children(value) or {}).items()
    }
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(items.values())
    result = copy.copy(value) if hasattr(value, "__setitem__") or not isinstance(value, Mapping) else {}
    for key, item in items.items():
        if isinstance(result, dict) or isinstance(value, Mapping):
            result[key] = item
        else:
            object.__setattr__(result, key, item)
    return result
