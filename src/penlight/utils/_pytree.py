"""Takes nested containers apart into their leaves, and puts them together again."""

from dataclasses import dataclass
from typing import Any

from penlight._core.pytree import (
    SUPPORTED_NODES,
    Context,
    NodeDef,
    PyTree,
    TreeSpec,
    _dict_flatten,
    _dict_unflatten,
    register_pytree_node,
    tree_flatten,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)
from penlight._names import pickled as _pickled

__all__ = [
    "SUPPORTED_NODES",
    "Context",
    "MappingKey",
    "NodeDef",
    "PyTree",
    "SequenceKey",
    "TreeSpec",
    "_dict_flatten",
    "_dict_flatten_with_keys",
    "_dict_unflatten",
    "register_pytree_node",
    "tree_flatten",
    "tree_leaves",
    "tree_map",
    "tree_map_only",
    "tree_structure",
    "tree_unflatten",
]


@dataclass(frozen=True)
class MappingKey:
    key: Any


@dataclass(frozen=True)
class SequenceKey:
    idx: int


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


_pickled.adopt(__name__, globals().values())
