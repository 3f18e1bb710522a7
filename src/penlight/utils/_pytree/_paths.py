"""The way from a tree's root to each of its leaves."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeAlias

from penlight._core.pytree import (
    SUPPORTED_NODES,
    Context,
    IsLeaf,
    PyTree,
    TreeSpec,
    _get_node_type,
    tree_is_leaf,
    tree_map,
    tree_structure,
)


class KeyEntry(Protocol):
    """One step of a path."""

    def get(self, parent: Any, /) -> Any: ...


KeyPath: TypeAlias = tuple[KeyEntry, ...]
Keyed: TypeAlias = tuple[list[tuple[Any, Any]], Context]


@dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx!r}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


def _with_keys(
    kind: Any, key: Callable[[Any], KeyEntry], names: Callable[[Any], Any]
) -> Callable[..., Keyed]:
    """Gives a built-in container its keys."""
    node = SUPPORTED_NODES[kind]

    def flatten(container: Any) -> Keyed:
        children, context = node.flatten_fn(container)
        return list(zip(map(key, names(container)), children)), context

    SUPPORTED_NODES[kind] = node._replace(flatten_with_keys_fn=flatten)
    return flatten


_tuple_flatten_with_keys, _list_flatten_with_keys, _deque_flatten_with_keys = (
    _with_keys(kind, SequenceKey, lambda items: range(len(items))) for kind in (tuple, list, deque)
)
_dict_flatten_with_keys, _ordereddict_flatten_with_keys, _defaultdict_flatten_with_keys = (
    _with_keys(kind, MappingKey, list) for kind in (dict, OrderedDict, defaultdict)
)
_namedtuple_flatten_with_keys = _with_keys(namedtuple, GetAttrKey, lambda items: items._fields)


def _walk(path: KeyPath, tree: PyTree, is_leaf: IsLeaf) -> Iterator[tuple[KeyPath, Any]]:
    if tree_is_leaf(tree, is_leaf):
        yield path, tree
    elif flatten := SUPPORTED_NODES[_get_node_type(tree)].flatten_with_keys_fn:
        for key, child in flatten(tree)[0]:
            yield from _walk((*path, key), child, is_leaf)
    else:
        raise ValueError(f"{type(tree).__name__} has no paths; register it with a flatten_with_keys_fn")


def tree_leaves_with_path(tree: PyTree, is_leaf: IsLeaf = None) -> list[tuple[KeyPath, Any]]:
    """Each leaf after its path, from the left."""
    return list(_walk((), tree, is_leaf))


def tree_flatten_with_path(
    tree: PyTree, is_leaf: IsLeaf = None
) -> tuple[list[tuple[KeyPath, Any]], TreeSpec]:
    """`tree_flatten`, with each leaf after its path."""
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(
    func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None
) -> PyTree:
    """`tree_map` for a function that takes the path first."""
    paths = _walk((), tree, is_leaf)
    return tree_map(lambda *leaves: func(next(paths)[0], *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: KeyPath) -> str:
    """The path as Python writes it, such as `[0].weight`."""
    return "".join(map(str, kp))


def key_get(obj: Any, kp: KeyPath) -> Any:
    """What lies at the end of the path."""
    return reduce(lambda parent, key: key.get(parent), kp, obj)
