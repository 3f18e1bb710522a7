"""Takes nested containers apart into their leaves, and puts them together again."""

# ruff: noqa: F401
from __future__ import annotations

from collections import OrderedDict, namedtuple
from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any

from penlight._core.pytree import (
    SUPPORTED_NODES,
    Context,
    IsLeaf,
    LeafSpec,
    NodeDef,
    PyTree,
    TreeSpec,
    _broadcast_to_and_flatten,
    _dict_flatten,
    _dict_unflatten,
    _get_node_type,
    as_test,
    tree_flatten,
    tree_is_leaf,
    tree_leaves,
    tree_map,
    tree_map_only,
    tree_structure,
    tree_unflatten,
)  # fmt: skip
from penlight._names import discovery as _discovery
from penlight._names import pickled as _pickled
from penlight.utils._pytree._paths import (
    GetAttrKey,
    KeyEntry,
    KeyPath,
    MappingKey,
    SequenceKey,
    _dict_flatten_with_keys,
    _list_flatten_with_keys,
    _namedtuple_flatten_with_keys,
    _ordereddict_flatten_with_keys,
    _tuple_flatten_with_keys,
    key_get,
    keystr,
    tree_flatten_with_path,
    tree_leaves_with_path,
    tree_map_with_path,
)  # fmt: skip
from penlight.utils._pytree._registry import (
    SERIALIZED_TYPE_TO_PYTHON_TYPE,
    SUPPORTED_SERIALIZED_TYPES,
    _deregister_pytree_node,
    _register_namedtuple,
    _register_pytree_node,
    register_constant,
    register_dataclass,
    register_pytree_node,
    treespec_dumps,
    treespec_loads,
)  # fmt: skip

PyTreeSpec, treespec_leaf, _is_leaf = TreeSpec, LeafSpec, tree_is_leaf
DumpableContext = Any
FlattenFn = FlattenFunc = UnflattenFn = UnflattenFunc = Callable[..., Any]
ToDumpableContextFn = FromDumpableContextFn = FlattenWithKeysFunc = Callable[..., Any]
_tuple_flatten, _tuple_unflatten, _ = SUPPORTED_NODES[tuple]
_list_flatten, _list_unflatten, _ = SUPPORTED_NODES[list]
_namedtuple_flatten, _namedtuple_unflatten, _ = SUPPORTED_NODES[namedtuple]
_ordereddict_flatten, _ordereddict_unflatten, _ = SUPPORTED_NODES[OrderedDict]


def is_structseq_class(cls: type) -> bool:
    """Whether it is a record made in C, or stands for one, as `return_types.max` does."""
    is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
    return is_tuple and (hasattr(cls, "n_sequence_fields") or hasattr(cls, "_from_fields"))


def is_namedtuple_class(cls: type) -> bool:
    """Whether `collections.namedtuple` made it, or one of its bases."""
    is_tuple = isinstance(cls, type) and issubclass(cls, tuple)
    return is_tuple and hasattr(cls, "_make") and not is_structseq_class(cls)


def is_structseq_instance(obj: object) -> bool:
    return is_structseq_class(type(obj))


def is_namedtuple_instance(obj: object) -> bool:
    return is_namedtuple_class(type(obj))


def is_structseq(obj: object) -> bool:
    return is_structseq_class(obj if isinstance(obj, type) else type(obj))


def is_namedtuple(obj: object) -> bool:
    return is_namedtuple_class(obj if isinstance(obj, type) else type(obj))


def treespec_tuple(iterable: Iterable[TreeSpec] = (), /) -> TreeSpec:
    """The structure of a tuple of these."""
    return TreeSpec(tuple, None, list(iterable))


def treespec_dict(mapping: Any = (), /, **kwargs: TreeSpec) -> TreeSpec:
    """The structure of a dict of these."""
    children = dict(mapping, **kwargs)
    return TreeSpec(dict, list(children), list(children.values()))


def treespec_pprint(treespec: TreeSpec) -> str:
    """The tree as Python shows it, with a star for each leaf."""
    return repr(treespec.unflatten([LeafSpec()] * treespec.num_leaves))


def tree_iter(tree: PyTree, is_leaf: IsLeaf = None) -> Iterator[Any]:
    """The leaves, from the left."""
    return iter(tree_leaves(tree, is_leaf))


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    """The leaves of a call's arguments."""
    return tree_leaves((args, kwargs))


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """Calls the function as `tree_map` does, for its effects, and returns the tree itself."""
    leaves, spec = tree_flatten(tree, is_leaf)
    for row in zip(leaves, *map(spec.flatten_up_to, rests)):
        func(*row)
    return tree


def map_only(which: Any, /) -> Callable[..., Any]:
    """Decorates a function so that it leaves alone what has none of these types, or fails this test."""
    chosen = as_test(which)
    return lambda func: wraps(func)(lambda leaf: func(leaf) if chosen(leaf) else leaf)


def tree_map_only_(which: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map_` for the leaves that `tree_map_only` would choose."""
    return tree_map_(map_only(which)(func), tree, is_leaf=is_leaf)


def tree_all(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return tree_all_only(object, pred, tree, is_leaf)


def tree_any(pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return tree_any_only(object, pred, tree, is_leaf)


def tree_all_only(which: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return all(map(pred, filter(as_test(which), tree_leaves(tree, is_leaf))))


def tree_any_only(which: Any, /, pred: Callable[[Any], bool], tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    return any(map(pred, filter(as_test(which), tree_leaves(tree, is_leaf))))


_pickled.adopt(__name__, globals().values())
_discovery.explain_gaps(__name__)
