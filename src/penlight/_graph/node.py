"""One step of a graph: an input, a call, a read of an attribute, or the output."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from penlight._aten.overloads import OpOverload
from penlight._aten.tags import Tag
from penlight._graph.immutable import immutable_dict, immutable_list
from penlight._graph.names import follow, printed_path

if TYPE_CHECKING:
    from penlight._graph.graph import Graph

Target: TypeAlias = Callable[..., Any] | str
Argument: TypeAlias = Any
F = TypeVar("F", bound=Callable[..., Any])

KINDS = ("placeholder", "get_attr", "call_function", "call_method", "call_module", "output")
_side_effectful_functions: set[Any] = {operator.setitem, operator.delitem, setattr}
_CHECKS = ("_assert", "_check", "_functional_assert", "sym_constrain_range")  # how their names start
RANDOM = frozenset(
    f"torch.{name}"
    for name in "bernoulli multinomial normal poisson rand rand_like randint randint_like randn randn_like "  # noqa: SIM905
    "randperm".split()
)


def has_side_effect(fn: F) -> F:
    """Keeps calls of this function in a graph, though nothing uses their results."""
    _side_effectful_functions.add(fn)
    return fn


def map_aggregate(a: Argument, fn: Callable[[Any], Any]) -> Argument:
    """`fn` of everything inside nested tuples, lists, dicts and slices, in the same structure."""
    if isinstance(a, tuple):
        items = [map_aggregate(item, fn) for item in a]
        return type(a)(*items) if hasattr(a, "_fields") else tuple(items)
    if isinstance(a, list):
        return immutable_list(map_aggregate(item, fn) for item in a)
    if isinstance(a, dict):
        return immutable_dict((key, map_aggregate(item, fn)) for key, item in a.items())
    if isinstance(a, slice):
        return slice(*map_aggregate((a.start, a.stop, a.step), fn))
    return fn(a)


def map_arg(a: Argument, fn: Callable[[Node], Any]) -> Argument:
    """`map_aggregate` for the nodes only."""
    return map_aggregate(a, lambda value: fn(value) if isinstance(value, Node) else value)


def _shown(value: Argument) -> str:
    if isinstance(value, Node):
        return f"%{value.name}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_shown(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_shown, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return str(value)


def _type_name(kind: Any) -> str:
    return printed_path(kind).removeprefix("builtins.") if isinstance(kind, type) else repr(kind)


class Node:
    """`op` is one of KINDS, and says what `target` is. `meta` is free for what passes know of the value.

    Assigning `args` or `kwargs` keeps the `users` of other nodes up to date.
    """

    __module__ = "penlight.fx.node"
    _is_statement = False  # a traced call that writes to a tensor, and whose result the program dropped
    _in_place: Any = None  # `operator.iadd`, if the traced program had `+=` for this `+`

    def __init__(
        self,
        graph: Graph,
        name: str,
        op: str,
        target: Any,
        args: tuple[Argument, ...],
        kwargs: dict[str, Argument],
        return_type: Any = None,
    ) -> None:
        if op not in (*KINDS, "root"):
            raise AssertionError(f"a node's op must be one of {KINDS}, not {op!r}")
        if not (callable(target) if op == "call_function" else isinstance(target, str)):
            needed = "a callable" if op == "call_function" else "a string"
            raise ValueError(f"the target of a {op} node must be {needed}, but {name} has {target!r}")
        self.graph, self.name, self.op, self.type = graph, name, op, return_type
        self.target: Any = target
        self.meta: dict[str, Any] = {}
        self.users: dict[Node, None] = {}
        self._input_nodes: dict[Node, None] = {}
        self._prev = self._next = self
        self._erased = False
        self._set_arguments(args, kwargs)

    def _set_arguments(self, args: Any, kwargs: Any) -> None:
        inputs: dict[Node, None] = {}
        self._args, self._kwargs = map_arg(
            (tuple(args), kwargs), lambda node: inputs.setdefault(node) or node
        )
        for node in self._input_nodes:
            node.users.pop(self, None)
        self._input_nodes = inputs
        for node in inputs:
            node.users[self] = None

    @property
    def args(self) -> tuple[Argument, ...]:
        return self._args

    @args.setter
    def args(self, args: tuple[Argument, ...]) -> None:
        self._set_arguments(args, self._kwargs)

    @property
    def kwargs(self) -> dict[str, Argument]:
        return self._kwargs

    @kwargs.setter
    def kwargs(self, kwargs: dict[str, Argument]) -> None:
        self._set_arguments(self._args, kwargs)

    @property
    def all_input_nodes(self) -> list[Node]:
        """The nodes among the arguments, each once."""
        return list(self._input_nodes)

    @property
    def stack_trace(self) -> str | None:
        """Where the program made this node, if the tracer recorded it."""
        return self.meta.get("stack_trace")

    @stack_trace.setter
    def stack_trace(self, trace: str) -> None:
        self.meta["stack_trace"] = trace

    @property
    def next(self) -> Node:
        return self._next

    @property
    def prev(self) -> Node:
        return self._prev

    def _unlink(self) -> None:
        """Its own links stay, so that a loop which stands on this node can go on."""
        self._prev._next, self._next._prev = self._next, self._prev

    def prepend(self, x: Node) -> None:
        """Moves `x` to just before this node."""
        if x.graph is not self.graph or x._erased or self._erased:
            raise AssertionError(f"{x} cannot be moved beside {self}: they are not both in one graph")
        if x is not self:
            x._unlink()
            x._prev, x._next = self._prev, self
            x._prev._next = self._prev = x

    def append(self, x: Node) -> None:
        """Moves `x` to just after this node."""
        self._next.prepend(x)

    def update_arg(self, idx: int, arg: Argument) -> None:
        args = list(self._args)
        args[idx] = arg
        self.args = tuple(args)

    def insert_arg(self, idx: int, arg: Argument) -> None:
        if not 0 <= idx <= len(self._args):
            raise AssertionError(f"{self} has {len(self._args)} arguments, so none can be inserted at {idx}")
        self.args = (*self._args[:idx], arg, *self._args[idx:])

    def update_kwarg(self, key: str, arg: Argument) -> None:
        self.kwargs = {**self._kwargs, key: arg}

    def replace_input_with(self, old_input: Node, new_input: Argument) -> None:
        arguments = (self._args, self._kwargs)
        self._set_arguments(*map_arg(arguments, lambda node: new_input if node is old_input else node))

    def replace_all_uses_with(
        self,
        replace_with: Argument,
        delete_user_cb: Callable[[Node], bool] | None = None,
        *,
        propagate_meta: bool = False,
    ) -> list[Node]:
        """Changes each user, or those for which `delete_user_cb` is true, and returns them."""
        if propagate_meta:
            if replace_with.meta:
                raise AssertionError(f"propagate_meta would overwrite the meta that {replace_with} has")
            replace_with.meta.update(self.meta)
        changed = [user for user in self.users if delete_user_cb is None or delete_user_cb(user)]
        for user in changed:
            user.replace_input_with(self, replace_with)
        return changed

    def is_impure(self, impure_random: bool = True) -> bool:
        """Whether the node must stay even if nothing uses it."""
        if self.op in ("placeholder", "output") or self._is_statement:
            return True
        if self.op == "call_module":
            if self.graph.owning_module is None:
                raise AssertionError(f"{self} calls a module, so its graph needs an owning_module")
            return getattr(follow(self.graph.owning_module, self.target), "_is_impure", False)
        if self.op != "call_function":
            return False
        target, path = self.target, printed_path(self.target)
        if isinstance(target, OpOverload):
            if target._schema.is_mutable or not target._schema.returns:
                return True
            if impure_random and Tag.nondeterministic_seeded in target.tags:
                return True
        is_check = path.startswith("torch.") and getattr(target, "__name__", "").startswith(_CHECKS)
        return is_check or target in _side_effectful_functions or (impure_random and path in RANDOM)

    def normalized_arguments(
        self,
        root: Any,
        arg_types: Any = None,
        kwarg_types: Any = None,
        normalize_to_only_use_kwargs: bool = False,
    ) -> Any:
        """The arguments of a call with the defaults filled in, or None if its signature is unknown."""
        from penlight._graph.signatures import normalize_function, normalize_module

        only_kwargs = normalize_to_only_use_kwargs
        if self.op == "call_module":
            return normalize_module(root, self.target, self.args, self.kwargs, only_kwargs)
        if self.op == "call_function":
            return normalize_function(
                self.target, self.args, self.kwargs, arg_types, kwarg_types, only_kwargs
            )
        return None

    def _rename(self, candidate: str) -> None:
        if candidate != self.name:
            self.name = self.graph._names.fresh(candidate)

    @staticmethod
    def _pretty_print_target(target: Any) -> str:
        return target if isinstance(target, str) else printed_path(target)

    def format_node(self) -> str:
        """The node's line in a printed graph."""
        if self.op == "output":
            return f"return {self._args[0]}"
        kind = "" if self.type is None else f"{_type_name(self.type)} "
        line = f"%{self.name} : {kind}[num_users={len(self.users)}] = {self.op}"
        line += f"[target={self._pretty_print_target(self.target)}]"
        if self.op in ("placeholder", "get_attr"):
            return f"{line}(default={self._args[0]})" if self._args else line
        return f"{line}(args = {_shown(self._args)}, kwargs = {_shown(self._kwargs)})"

    def __repr__(self) -> str:
        return self.name

    def __lt__(self, other: Node) -> bool:
        """Whether this node comes first."""
        node = self._next
        while node is not other and node.op != "root":
            node = node._next
        return node is other
