"""A program as a flat list of nodes, each of which uses only those before it."""

from __future__ import annotations

import copy
import inspect
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

from penlight._graph.codegen import CodeGen, PythonCode, TransformCode
from penlight._graph.names import Namespace, follow, name_for
from penlight._graph.node import Argument, Node, map_aggregate, map_arg


class _Nodes:
    """The nodes in order. A loop over them may insert and erase, and meets what is inserted ahead of it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def _walk(self, link: str) -> Iterator[Node]:
        node = root = self._graph._root
        while (node := getattr(node, link)) is not root:
            if not node._erased:
                yield node

    def __iter__(self) -> Iterator[Node]:
        return self._walk("_next")

    def __reversed__(self) -> Iterator[Node]:
        return self._walk("_prev")

    def __len__(self) -> int:
        return self._graph._len


class _Position(int):
    """Stands for a node in a pickled graph."""


def _undone_by(undo: Callable[..., Any], *args: Any) -> AbstractContextManager[Any]:
    """For a change that is made at once, and lasts unless it is used as a `with` block."""
    block = ExitStack()
    block.callback(undo, *args)
    return block


class Graph:
    """New nodes go at the end, unless `inserting_before` or `inserting_after` says otherwise."""

    __module__ = "penlight.fx.graph"

    def __init__(self, owning_module: Any = None, tracer_cls: Any = None, tracer_extras: Any = None) -> None:
        self.owning_module, self._tracer_cls, self._tracer_extras = owning_module, tracer_cls, tracer_extras
        self._root = Node(self, "", "root", "", (), {})  # closes the ring of nodes
        self._insert: Callable[[Node], None] = self._root.prepend
        self._len = 0
        self._names = Namespace(["self"])
        self._codegen = CodeGen()

    @property
    def nodes(self) -> _Nodes:
        return _Nodes(self)

    def find_nodes(self, *, op: str, target: Any = None, sort: bool = True) -> list[Node]:
        """The nodes of one kind, in order."""
        return [node for node in self.nodes if node.op == op and (target is None or node.target == target)]

    def output_node(self) -> Node:
        if self._root.prev.op != "output":
            raise AssertionError("the graph does not end with an output node")
        return self._root.prev

    def create_node(
        self,
        op: str,
        target: Any,
        args: tuple[Argument, ...] | None = None,
        kwargs: dict[str, Argument] | None = None,
        name: str | None = None,
        type_expr: Any = None,
    ) -> Node:
        """Inserts a node. `name` is changed as far as is needed to make it a new identifier."""
        if not isinstance(args, tuple | None) or not isinstance(kwargs, dict | None):
            raise AssertionError(f"a node's args must be a tuple and its kwargs a dict: {args!r}, {kwargs!r}")
        name = self._names.fresh(name_for(target) if name is None else name)
        node = Node(self, name, op, target, (), {}, type_expr)
        self._insert(node)
        node._set_arguments(args or (), kwargs or {})
        self._len += 1
        return node

    def placeholder(
        self, name: str, type_expr: Any = None, default_value: Any = inspect.Signature.empty
    ) -> Node:
        """Inserts an input."""
        default = () if default_value is inspect.Signature.empty else (default_value,)
        return self.create_node("placeholder", name, default, type_expr=type_expr)

    def get_attr(self, qualified_name: str, type_expr: Any = None) -> Node:
        """Inserts a read of the module's attribute at a dotted path."""
        return self.create_node("get_attr", qualified_name, type_expr=type_expr)

    def call_module(
        self, module_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None
    ) -> Node:
        """Inserts a call of the submodule at a dotted path."""
        return self.create_node("call_module", module_name, args, kwargs, type_expr=type_expr)

    def call_method(
        self, method_name: str, args: Any = None, kwargs: Any = None, type_expr: Any = None
    ) -> Node:
        """Inserts a call of a method of `args[0]`."""
        return self.create_node("call_method", method_name, args, kwargs, type_expr=type_expr)

    def call_function(
        self,
        the_function: Callable[..., Any],
        args: Any = None,
        kwargs: Any = None,
        type_expr: Any = None,
        name: str | None = None,
    ) -> Node:
        """Inserts a call of any callable, such as an op or an overload from `ops`."""
        return self.create_node("call_function", the_function, args, kwargs, name, type_expr)

    def output(self, result: Argument, type_expr: Any = None) -> Node:
        """Inserts the return statement."""
        return self.create_node("output", "output", (result,), type_expr=type_expr)

    def erase_node(self, to_erase: Node) -> None:
        """Removes a node that nothing uses."""
        if to_erase.users:
            raise RuntimeError(f"{to_erase} cannot be erased while {list(to_erase.users)} use it")
        if to_erase.graph is not self:
            raise RuntimeError(f"{to_erase} cannot be erased from a graph that it is not in")
        if to_erase._erased:
            warnings.warn(f"{to_erase} is erased already", stacklevel=2)
            return
        to_erase._unlink()
        to_erase._erased = True
        to_erase._set_arguments(*map_arg((to_erase.args, to_erase.kwargs), lambda node: None))
        self._len -= 1

    def _inserting(self, anchor: Node, insert: Callable[[Node], None]) -> AbstractContextManager[Any]:
        if anchor.graph is not self:
            raise AssertionError(f"nothing can be inserted beside {anchor}, which is in another graph")
        before, self._insert = self._insert, insert
        return _undone_by(setattr, self, "_insert", before)

    def inserting_before(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Puts new nodes just before `n`, or at the start."""
        return self._inserting(n, n.prepend) if n else self._inserting(self._root, self._root.append)

    def inserting_after(self, n: Node | None = None) -> AbstractContextManager[Any]:
        """Puts each new node just after `n`, and so before the previous new one; or at the end."""
        return self._inserting(n, n.append) if n else self._inserting(self._root, self._root.prepend)

    def node_copy(self, node: Node, arg_transform: Callable[[Node], Argument] = lambda node: node) -> Node:
        """Inserts a copy of a node, with `arg_transform` of each node among its arguments."""
        args, kwargs = map_arg((node.args, node.kwargs), arg_transform)
        made = self.create_node(node.op, node.target, args, kwargs, node.name, node.type)
        made.meta, made._is_statement = copy.copy(node.meta), node._is_statement
        return made

    def graph_copy(self, g: Graph, val_map: dict[Node, Any], return_output_node: bool = False) -> Any:
        """Inserts the nodes of `g` that `val_map` lacks and enters them there. Returns what `g` returns."""
        for node in g.nodes:
            if node.op == "output":
                result = map_arg(node.args[0], val_map.__getitem__)
                return (result, node) if return_output_node else result
            if node not in val_map:
                val_map[node] = self.node_copy(node, val_map.__getitem__)
        return None

    def __deepcopy__(self, memo: dict[int, Any]) -> Graph:
        made = memo[id(self)] = Graph(tracer_cls=self._tracer_cls, tracer_extras=self._tracer_extras)
        made._codegen = copy.deepcopy(self._codegen, memo)
        for node in self.nodes:
            memo[id(node)] = made.node_copy(node, lambda used: memo[id(used)])
        return made

    def __getstate__(self) -> Any:
        """A table, since pickle would follow the links by recursion."""
        positions = {node: _Position(at) for at, node in enumerate(self.nodes)}
        rows = [
            (
                n.op,
                n.target,
                map_arg((n.args, n.kwargs), positions.get),
                n.name,
                n.type,
                n.meta,
                n._is_statement,
            )
            for n in positions
        ]
        return rows, self._codegen, self._tracer_cls

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):  # PyTorch's, which is a ring of nodes with the same fields as here
            Graph.__init__(self, state["_owning_module"], state["_tracer_cls"])
            self._root, self._len, self._codegen = state["_root"], state["_len"], state["_codegen"]
            self._insert = self._root.prepend
            self._names.taken.update(vars(state["_graph_namespace"])["_used_names"])
            return
        rows, codegen, tracer_cls = state
        Graph.__init__(self, tracer_cls=tracer_cls)
        self._codegen = codegen
        nodes: list[Node] = []
        for op, target, arguments, name, kind, meta, is_statement in rows:
            args, kwargs = map_aggregate(arguments, lambda at: nodes[at] if type(at) is _Position else at)
            nodes.append(self.create_node(op, target, args, kwargs, name, kind))
            nodes[-1].meta, nodes[-1]._is_statement = meta, is_statement

    def lint(self) -> None:
        """Raises RuntimeError unless names are unique, values are defined before use, and targets exist."""
        seen: set[Node] = set()
        names: set[str] = set()
        for node in self.nodes:
            for used in node._input_nodes:
                if used not in seen:
                    where = "is not defined before it" if used.graph is self else "is in another graph"
                    raise RuntimeError(f"the node {node} uses {used}, which {where}")
            if node.name in names:
                raise RuntimeError(f"two nodes are named {node.name}")
            seen.add(node)
            names.add(node.name)
            if not (callable(node.target) if node.op == "call_function" else isinstance(node.target, str)):
                raise ValueError(f"{node.target!r} cannot be the target of the {node.op} node {node}")
            if node.op in ("get_attr", "call_module") and self.owning_module is not None:
                try:
                    found = follow(self.owning_module, node.target)
                except AttributeError as error:
                    raise RuntimeError(f"the node {node} needs {node.target!r}, but {error}") from None
                if node.op == "call_module" and not hasattr(found, "_modules"):
                    raise RuntimeError(f"the node {node} calls {node.target!r}, which is not a module")

    def eliminate_dead_code(self, is_impure_node: Callable[[Node], bool] | None = None) -> bool:
        """Erases the nodes that nothing uses and that are not impure. Returns whether there were any."""
        self.lint()
        count = self._len
        for node in reversed(self.nodes):
            if not node.users and not (is_impure_node or Node.is_impure)(node):
                self.erase_node(node)
        return self._len != count

    def python_code(
        self,
        root_module: str,
        *,
        verbose: bool = False,
        include_stride: bool = False,
        include_device: bool = False,
    ) -> PythonCode:
        """The source of a `forward` that reads attributes from the variable named `root_module`."""
        return self._codegen.generate(list(self.nodes), root_module, verbose, include_stride, include_device)

    def set_codegen(self, codegen: CodeGen) -> None:
        self._codegen = codegen

    def on_generate_code(
        self, make_transformer: Callable[[TransformCode | None], TransformCode]
    ) -> AbstractContextManager[Any]:
        """Has the lines of generated code pass through `make_transformer(the transformer so far)`."""
        before = self._codegen._body_transformer
        self._codegen._body_transformer = make_transformer(before)
        return _undone_by(setattr, self._codegen, "_body_transformer", before)

    def process_inputs(self, *args: Any) -> Any:
        """The placeholders' values for a call with these arguments."""
        return self._codegen.process_inputs(*args)

    def process_outputs(self, out: Any) -> Any:
        """What a call returns if the output node has this value."""
        return self._codegen.process_outputs(out)

    def print_tabular(self) -> None:
        """Prints a row for each node."""
        header = ["opcode", "name", "target", "args", "kwargs"]
        rows = [[str(each) for each in (n.op, n.name, n.target, n.args, n.kwargs)] for n in self.nodes]
        widths = [max([len(title) + 2, *(len(row[at]) for row in rows)]) for at, title in enumerate(header)]
        for row in (header, ["-" * width for width in widths], *rows):
            print("  ".join(map(str.ljust, row, widths)).rstrip())

    def __str__(self) -> str:
        return "\n    ".join(["graph():", *(node.format_node() for node in self.nodes)])
