"""Takes nested containers apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[PyTree], bool] | None


class NodeDef(NamedTuple):
    """How one type of container gives its children and a context, and is rebuilt from them."""

    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]


@dataclass(frozen=True)
class MappingKey:
    key: Any


@dataclass(frozen=True)
class SequenceKey:
    idx: int


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[tuple[MappingKey, Any]], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda items: (list(items), None), lambda items, _: tuple(items)),
    list: NodeDef(lambda items: (list(items), None), lambda items, _: list(items)),
    deque: NodeDef(lambda items: (list(items), items.maxlen), deque),
    NamedTuple: NodeDef(lambda items: (list(items), type(items)), lambda items, cls: cls._make(items)),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda values, keys: OrderedDict(zip(keys, values))),
    defaultdict: NodeDef(
        lambda d: (list(d.values()), [d.default_factory, list(d)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values)),
    ),
}


def register_pytree_node(
    cls: type, flatten_fn: Callable[..., Any], unflatten_fn: Callable[..., Any], **for_export: Any
) -> None:
    """Has instances of exactly `cls` count as containers."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is registered already")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


@dataclass
class TreeSpec:
    """A tree without its leaves. A leaf's `type` is None."""

    type: Any
    context: Context
    children_specs: list[TreeSpec]

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    def is_leaf(self) -> bool:
        return self.type is None

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this has its leaves."""
        if self.is_leaf():
            return [tree]
        if _kind(tree) is self.type:
            if self.type is dict and tree.keys() == set(self.context):
                tree = {key: tree[key] for key in self.context}
            children, context = SUPPORTED_NODES[self.type].flatten_fn(tree)
            if context == self.context and len(children) == len(self.children_specs):
                pairs = zip(self.children_specs, children)
                return [part for spec, child in pairs for part in spec.flatten_up_to(child)]
        raise ValueError(f"the trees differ in structure, at a {type(tree).__name__}")


def _kind(tree: PyTree) -> Any:
    if type(tree) in SUPPORTED_NODES:
        return type(tree)
    return NamedTuple if isinstance(tree, tuple) and hasattr(tree, "_make") else None


def _take_apart(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    kind = None if is_leaf and is_leaf(tree) else _kind(tree)
    if kind is None:
        leaves.append(tree)
        return TreeSpec(None, None, [])
    children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
    return TreeSpec(kind, context, [_take_apart(child, is_leaf, leaves) for child in children])


def tree_flatten(tree: PyTree, is_leaf: IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    """The leaves, from the left, and the structure around them."""
    leaves: list[Any] = []
    return leaves, _take_apart(tree, is_leaf, leaves)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    """Undoes `tree_flatten`."""
    leaves = list(leaves)
    if len(leaves) != treespec.num_leaves:
        raise ValueError(f"the structure has {treespec.num_leaves} leaves, but got {len(leaves)}")
    return treespec._build(iter(leaves))


def tree_leaves(tree: PyTree, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves, from the left."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """The structure around the leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """A tree of the function's results for each leaf, and for the same place in each further tree."""
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(which: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map` for the leaves that have one of the types `which`, or pass the test `which`."""
    is_test = callable(which) and not isinstance(which, type)
    chosen = which if is_test else lambda leaf: isinstance(leaf, which)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)
