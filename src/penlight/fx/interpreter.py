"""Runs a graph node by node. A subclass overrides the steps that it wants to watch or change."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

from penlight import nn
from penlight._graph.graph import Graph
from penlight._graph.names import follow
from penlight._graph.node import Node, map_arg
from penlight.fx._symbolic_trace import Tracer
from penlight.fx.graph_module import GraphModule
from penlight.fx.proxy import Proxy

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Interpreter:
    """`env` holds the values of nodes. Each goes after its last use, if `garbage_collect_values`."""

    extra_traceback = True
    args_iter: Iterator[Any]

    def __init__(
        self, module: nn.Module, garbage_collect_values: bool = True, graph: Graph | None = None
    ) -> None:
        self.module, self.garbage_collect_values = module, garbage_collect_values
        self.graph: Graph = module.graph if graph is None else graph
        self.submodules = dict(module.named_modules())
        self.env: dict[Node, Any] = {}

    def run(
        self, *args: Any, initial_env: dict[Node, Any] | None = None, enable_io_processing: bool = True
    ) -> Any:
        """The graph's result. A node that has a value in `initial_env` is not run."""
        self.env = {} if initial_env is None else initial_env
        self.args_iter = iter(self.graph.process_inputs(*args) if enable_io_processing else args)
        last_users = {used: node for node in self.graph.nodes for used in node.all_input_nodes}
        for node in self.graph.nodes:
            if node in self.env:
                continue
            try:
                self.env[node] = self.run_node(node)
            except Exception as error:
                if self.extra_traceback:
                    error.add_note(f"While executing {node.format_node()}\n{node.stack_trace or ''}".strip())
                raise
            for used in node.all_input_nodes if self.garbage_collect_values else ():
                if last_users.get(used) is node:
                    self.env.pop(used, None)
            if node.op == "output":
                return self.graph.process_outputs(self.env[node]) if enable_io_processing else self.env[node]
        return None

    def boxed_run(self, args_list: list[Any]) -> Any:
        """`run`, which empties the list so that each input can be freed after its last use."""
        inputs = self.graph.find_nodes(op="placeholder")
        if len(inputs) != len(args_list):
            raise RuntimeError(f"the graph has {len(inputs)} inputs, but got {len(args_list)}")
        env = dict(zip(inputs, args_list))
        args_list.clear()
        return self.run(initial_env=env)

    def run_node(self, n: Node) -> Any:
        """Calls the method that is named as the node's op."""
        return getattr(self, n.op)(n.target, *self.fetch_args_kwargs_from_env(n))

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        if target.startswith("*"):
            return {} if target.startswith("**") else tuple(self.args_iter)
        for value in self.args_iter:
            return value
        if not args:
            raise RuntimeError(f"the graph needs a value for its input {target!r}")
        return args[0]

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return target(*args, **kwargs)

    def call_method(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return getattr(args[0], target)(*args[1:], **kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.fetch_attr(target)(*args, **kwargs)

    def output(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return args[0]

    def fetch_attr(self, target: str) -> Any:
        """The module's attribute at a dotted path."""
        try:
            return follow(self.module, target)
        except AttributeError as error:
            raise RuntimeError(f"a node needs {target!r}, but {error}") from None

    def fetch_args_kwargs_from_env(self, n: Node) -> tuple[Args, Kwargs]:
        return self.map_nodes_to_values(n.args, n), self.map_nodes_to_values(n.kwargs, n)

    def map_nodes_to_values(self, args: Any, n: Node) -> Any:
        def value(node: Node) -> Any:
            if node not in self.env:
                raise RuntimeError(f"the node {n} uses {node}, which has no value yet; see Graph.lint")
            return self.env[node]

        return map_arg(args, value)


class Transformer(Interpreter):
    """An interpreter whose values are proxies, so that what its steps do becomes a new graph."""

    def __init__(self, module: GraphModule) -> None:
        super().__init__(module)
        self.new_graph = Graph()
        self.new_graph.set_codegen(copy.copy(module.graph._codegen))
        self.tracer = Tracer()
        self.tracer._prepare(module, self.new_graph)

    def run_node(self, n: Node) -> Any:
        result = super().run_node(n)
        if isinstance(result, Proxy) and n.op != "output":
            result.node._is_statement |= n._is_statement
            if n.op == result.node.op == "placeholder":
                result.node.type = n.type
            if n.meta.get("is_wrapped") and result.node.target is n.target:
                result.node.meta["is_wrapped"] = True
        return result

    def placeholder(self, target: Any, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.create_proxy("placeholder", target, args, kwargs)

    def get_attr(self, target: Any, args: Args, kwargs: Kwargs) -> Proxy:
        return self.tracer.create_proxy("get_attr", target, args, kwargs)

    def call_function(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_function", target, args, kwargs)

    def call_module(self, target: Any, args: Args, kwargs: Kwargs) -> Any:
        return self.tracer.create_proxy("call_module", target, args, kwargs)

    def transform(self) -> GraphModule:
        """The new module, which shares its parameters with the old."""
        result = self.run(enable_io_processing=False)
        for old in self.graph.find_nodes(op="output"):
            self.new_graph.output(self.tracer.create_arg(result), old.type).meta.update(old.meta)
        return GraphModule(self.module, self.new_graph)
