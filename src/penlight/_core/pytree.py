"""Takes nested containers apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[PyTree], bool] | None


class NodeDef(NamedTuple):
    """How one type of container gives its children and a context, and is rebuilt from them."""

    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]


NodeOf: TypeAlias = Callable[[PyTree], NodeDef | None]


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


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


_PLAIN_NODES = {kind: SUPPORTED_NODES[kind] for kind in (tuple, list, dict)}


def plain_node(tree: PyTree) -> NodeDef | None:
    """Tuples, named or not, lists and dicts. Other containers may do more than hold, so they stay."""
    node = _PLAIN_NODES.get(type(tree))
    if node is None and isinstance(tree, tuple) and hasattr(tree, "_make"):
        return SUPPORTED_NODES[NamedTuple]
    return node


def map_leaves(kind: Any, func: Callable[[Any], Any], tree: PyTree, node_of: NodeOf = plain_node) -> PyTree:
    """The tree with `func` of each leaf that is a `kind`. `node_of` says which values are containers."""
    node = None if type(tree) is kind else node_of(tree)
    if node is None:
        return func(tree) if isinstance(tree, kind) else tree
    children, context = node.flatten_fn(tree)
    return node.unflatten_fn([map_leaves(kind, func, child, node_of) for child in children], context)


def leaves_of(kind: Any, tree: PyTree, node_of: NodeOf = plain_node) -> list[Any]:
    """What `map_leaves` would visit, from the left."""
    node = None if type(tree) is kind else node_of(tree)
    if node is None:
        return [tree] if isinstance(tree, kind) else []
    return [leaf for child in node.flatten_fn(tree)[0] for leaf in leaves_of(kind, child, node_of)]


def register_pytree_node(
    cls: type, flatten_fn: Callable[..., Any], unflatten_fn: Callable[..., Any], **for_export: Any
) -> None:
    """Has instances of exactly `cls` count as containers."""
    if cls in SUPPORTED_NODES:
        raise ValueError(f"{cls} is registered already")
    SUPPORTED_NODES[cls] = NodeDef(flatten_fn, unflatten_fn)


class TreeSpec:  # not a dataclass, since that module is slow to import
    """A tree without its leaves. A leaf's `type` is None."""

    def __init__(self, type: Any, context: Context, children_specs: list[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, children_specs

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, TreeSpec) else NotImplemented

    def __repr__(self) -> str:
        return f"TreeSpec({self.type!r}, {self.context!r}, {self.children_specs!r})"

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


def _registered_node(is_leaf: IsLeaf) -> NodeOf:
    return lambda tree: None if is_leaf and is_leaf(tree) else SUPPORTED_NODES.get(_kind(tree))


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
    return leaves_of(object, tree, _registered_node(is_leaf))


def tree_structure(tree: PyTree, is_leaf: IsLeaf = None) -> TreeSpec:
    """The structure around the leaves."""
    return tree_flatten(tree, is_leaf)[1]


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """A tree of the function's results for each leaf, and for the same place in each further tree."""
    if not rests:
        return map_leaves(object, func, tree, _registered_node(is_leaf))
    leaves, spec = tree_flatten(tree, is_leaf)
    return tree_unflatten(map(func, leaves, *map(spec.flatten_up_to, rests)), spec)


def tree_map_only(which: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map` for the leaves that have one of the types `which`, or pass the test `which`."""
    is_test = callable(which) and not isinstance(which, type)
    chosen = which if is_test else lambda leaf: isinstance(leaf, which)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)
