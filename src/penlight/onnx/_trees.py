"""The tensors within a model's nested arguments and results."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

from penlight import Tensor
from penlight._core.pytree import NodeDef, leaves_of, map_leaves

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


class _Place(NamedTuple):
    """A value, with the keys that lead to it and the containers that it is in."""

    value: Any
    path: Path = ()
    within: tuple[Any, ...] = ()


def _places_in(place: _Place) -> tuple[list[_Place], Any]:
    value, path, within = place
    children = _children(value) or {}
    return [_Place(child, (*path, key), (*within, value)) for key, child in children.items()], (
        value,
        children,
    )


def _copied(children: Iterable[Any], context: Any) -> Any:
    value, keys = context
    if isinstance(value, tuple | list):
        return getattr(value, "_make", type(value))(children)
    result = copy.copy(value) if hasattr(value, "__setitem__") or not isinstance(value, Mapping) else {}
    for key, item in zip(list(keys), children):
        if isinstance(result, dict) or isinstance(value, Mapping):
            result[key] = item
        else:
            object.__setattr__(result, key, item)
    return result


_NODE = NodeDef(_places_in, _copied)


def _node_of(place: _Place) -> NodeDef | None:
    is_cycle = any(place.value is outer for outer in place.within)
    return None if is_cycle or _children(place.value) is None else _NODE


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each tensor, and each number that is not an object's attribute, under the keys that lead to it."""
    for leaf, keys, within in leaves_of(object, _Place(value, path), _node_of):
        is_item = all(isinstance(outer, Mapping | tuple | list) for outer in within)
        if isinstance(leaf, Tensor) or (isinstance(leaf, int | float) and is_item):
            yield keys, leaf


def replaced(value: Any, function: Callable[[Path, Tensor], Tensor], path: Path = ()) -> Any:
    """A copy of the containers, with `function` of each tensor. So the model changes none of the caller's."""

    def node_of(place: _Place) -> NodeDef | None:
        is_container = isinstance(place.value, dict | tuple | list)
        has_tensors = is_container or any(isinstance(leaf, Tensor) for _, leaf in walk(place.value))
        return _node_of(place) if has_tensors else None

    def changed(place: _Place) -> Any:
        return function(place.path, place.value) if isinstance(place.value, Tensor) else place.value

    return map_leaves(object, changed, _Place(value, path), node_of)
