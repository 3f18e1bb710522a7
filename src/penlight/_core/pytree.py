"""Takes nested containers apart into their leaves, and puts them together again."""

from __future__ import annotations

from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

PyTree: TypeAlias = Any
Context: TypeAlias = Any
IsLeaf: TypeAlias = Callable[[PyTree], bool] | None


class NodeDef(NamedTuple):
    """How one type of container gives its children and a context, and is rebuilt from them."""

    flatten_fn: Callable[[Any], tuple[list[Any], Context]]
    unflatten_fn: Callable[[Iterable[Any], Context], Any]
    flatten_with_keys_fn: Callable[[Any], tuple[list[tuple[Any, Any]], Context]] | None = None


NodeOf: TypeAlias = Callable[[PyTree], NodeDef | None]


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values))


SUPPORTED_NODES: dict[Any, NodeDef] = {
    tuple: NodeDef(lambda items: (list(items), None), lambda items, _: tuple(items)),
    list: NodeDef(lambda items: (list(items), None), lambda items, _: list(items)),
    deque: NodeDef(lambda items: (list(items), items.maxlen), deque),
    namedtuple: NodeDef(lambda items: (list(items), type(items)), lambda items, cls: cls._make(items)),
    dict: NodeDef(_dict_flatten, _dict_unflatten),
    OrderedDict: NodeDef(_dict_flatten, lambda values, keys: OrderedDict(zip(keys, values))),
    defaultdict: NodeDef(
        lambda d: (list(d.values()), [d.default_factory, list(d)]),
        lambda values, context: defaultdict(context[0], zip(context[1], values)),
    ),
}


_DICTS = (dict, OrderedDict, defaultdict)
_PLAIN_NODES = {kind: SUPPORTED_NODES[kind] for kind in (tuple, list, dict)}


def plain_node(tree: PyTree) -> NodeDef | None:
    """Tuples, named or not, lists and dicts. Other containers may do more than hold, so they stay."""
    node = _PLAIN_NODES.get(type(tree))
    if node is None and isinstance(tree, tuple) and hasattr(tree, "_make"):
        return SUPPORTED_NODES[namedtuple]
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


class TreeSpec:  # not a dataclass, since that module is slow to import
    """A tree without its leaves. A leaf's `type` is None."""

    def __init__(self, type: Any, context: Context, children_specs: list[TreeSpec]) -> None:
        self.type, self.context, self.children_specs = type, context, children_specs

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, TreeSpec) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.type, *self.children_specs))

    def __repr__(self) -> str:
        if self.is_leaf():
            return "*"
        children = ",\n".join(map(repr, self.children_specs)).replace("\n", "\n  ")
        return f"TreeSpec({self.type.__name__}, {self.context}, [{children}])"

    @property
    def num_leaves(self) -> int:
        return 1 if self.is_leaf() else sum(child.num_leaves for child in self.children_specs)

    @property
    def num_nodes(self) -> int:
        return 1 + sum(child.num_nodes for child in self.children_specs)

    @property
    def num_children(self) -> int:
        return len(self.children_specs)

    def children(self) -> list[TreeSpec]:
        return list(self.children_specs)

    def child(self, index: int) -> TreeSpec:
        return self.children_specs[index]

    def is_leaf(self) -> bool:
        return self.type is None

    def _build(self, leaves: Iterator[Any]) -> PyTree:
        if self.is_leaf():
            return next(leaves)
        children = [child._build(leaves) for child in self.children_specs]
        return SUPPORTED_NODES[self.type].unflatten_fn(children, self.context)

    def unflatten(self, leaves: Iterable[Any]) -> PyTree:
        """The tree of this structure with these leaves."""
        return tree_unflatten(leaves, self)

    def parts_of(self, tree: PyTree) -> list[PyTree] | None:
        """The children of `tree` in the order of this node's, or None if it is another node."""
        kind = _get_node_type(tree)
        if self.type in _DICTS and kind in _DICTS:
            keys = self.context[1] if self.type is defaultdict else self.context
            return [tree[key] for key in keys] if tree.keys() == set(keys) else None
        if kind is not self.type:
            return None
        children, context = SUPPORTED_NODES[kind].flatten_fn(tree)
        is_alike = len(children) == self.num_children and (kind is deque or context == self.context)
        return children if is_alike else None

    def flatten_up_to(self, tree: PyTree) -> list[PyTree]:
        """The parts of `tree` that stand where this has its leaves."""
        if self.is_leaf():
            return [tree]
        if (children := self.parts_of(tree)) is None:
            raise ValueError(f"the trees differ in structure, at a {type(tree).__name__}")
        return [
            part for spec, each in zip(self.children_specs, children) for part in spec.flatten_up_to(each)
        ]


class LeafSpec(TreeSpec):
    """The structure of one leaf."""

    def __init__(self) -> None:
        super().__init__(None, None, [])


def _get_node_type(tree: PyTree) -> Any:
    """The key under which `SUPPORTED_NODES` has this container, if it is one."""
    is_named = type(tree) not in SUPPORTED_NODES and isinstance(tree, tuple) and hasattr(tree, "_make")
    return namedtuple if is_named else type(tree)


def tree_is_leaf(tree: PyTree, is_leaf: IsLeaf = None) -> bool:
    """Whether the tree is a single leaf."""
    return bool(is_leaf and is_leaf(tree)) or _get_node_type(tree) not in SUPPORTED_NODES


def _broadcast_to_and_flatten(tree: PyTree, treespec: TreeSpec, is_leaf: IsLeaf = None) -> list[Any] | None:
    """A value for each leaf of `treespec`, from the leaf of `tree` above it. None if they do not fit."""
    if tree_is_leaf(tree, is_leaf):
        return [tree] * treespec.num_leaves
    if (children := treespec.parts_of(tree)) is None:
        return None
    values: list[Any] = []
    for child, spec in zip(children, treespec.children_specs):
        if (part := _broadcast_to_and_flatten(child, spec, is_leaf)) is None:
            return None
        values += part
    return values


def _registered_node(is_leaf: IsLeaf) -> NodeOf:
    return lambda tree: None if is_leaf and is_leaf(tree) else SUPPORTED_NODES.get(_get_node_type(tree))


def _take_apart(tree: PyTree, is_leaf: IsLeaf, leaves: list[Any]) -> TreeSpec:
    if tree_is_leaf(tree, is_leaf):
        leaves.append(tree)
        return LeafSpec()
    kind = _get_node_type(tree)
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


def as_test(which: Any) -> Callable[[Any], bool]:
    """A test as it is, or for types the test of being one."""
    return which if callable(which) and not isinstance(which, type) else lambda leaf: isinstance(leaf, which)


def tree_map_only(which: Any, /, func: Callable[[Any], Any], tree: PyTree, is_leaf: IsLeaf = None) -> PyTree:
    """`tree_map` for the leaves that have one of the types `which`, or pass the test `which`."""
    chosen = as_test(which)
    return tree_map(lambda leaf: func(leaf) if chosen(leaf) else leaf, tree, is_leaf=is_leaf)
