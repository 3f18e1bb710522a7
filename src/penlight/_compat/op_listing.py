"""`jit._get_trace_graph`: a model's ops and their shapes, by which fvcore and mmengine count flops."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from penlight._aten.overloads import OpOverload
from penlight._core.pytree import leaves_of
from penlight._core.tensor import Tensor
from penlight._dispatch.exporting import state
from penlight._graph import node as graph_node
from penlight._graph.arguments import leaves
from penlight._graph.borrowing import owner_of
from penlight._graph.capture import capture
from penlight._graph.traced import Described

_CONVOLUTIONS = {f"aten::conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)}


class _Scopes:
    """What `_C._get_tracing_state()` gives meanwhile. Hooks use it to name the part that runs."""

    def __init__(self) -> None:
        self.names: list[str] = []

    def label_new_nodes(self) -> None:
        for node in reversed(state.recorder.root.graph.nodes) if state.recorder else ():
            if "scope" in node.meta:
                break
            node.meta["scope"] = "/".join(self.names)

    def push_scope(self, name: str) -> None:
        self.label_new_nodes()
        self.names.append(name)

    def pop_scope(self) -> None:
        self.label_new_nodes()
        self.names.pop()


@dataclass
class Value:
    """A tensor's description, a constant, or a list of either."""

    held: Any

    def isCompleteTensor(self) -> bool:
        return isinstance(self.held, Described)

    def type(self) -> Value:
        return self

    def sizes(self) -> list[int]:
        return [int(size) for size in self.held.shape]

    def toIValue(self) -> Any:
        return None if any(isinstance(each, Described) for each in leaves(self.held)) else self.held

    def node(self) -> Node:
        """What made a list. A tensor's maker is not kept."""
        if not isinstance(self.held, list | tuple):
            raise NotImplementedError("penlight's list of a model's ops has node() only for a list")
        return Node("prim::ListConstruct", "", self.held, [self.held])


@dataclass
class Node:
    """One call of an op."""

    name: str
    scope: str
    arguments: Sequence[Any]
    results: Sequence[Any]

    def kind(self) -> str:
        return self.name

    def scopeName(self) -> str:
        return self.scope

    def inputs(self) -> Iterator[Value]:
        return map(Value, self.arguments)

    def outputs(self) -> Iterator[Value]:
        return map(Value, self.results)


@dataclass
class Graph:
    calls: list[Node]

    def nodes(self) -> Iterator[Node]:
        return iter(self.calls)


def _convolution(name: str, given: dict[str, Any]) -> tuple[str, list[Any]]:
    """PyTorch's trace has two names for all convolutions, and the counters know only those."""
    if isinstance(given["padding"], str):
        return "aten::_convolution_mode", [*given.values()]
    first = [given[key] for key in ("input", "weight", "bias", "stride", "padding", "dilation")]
    extra = given.get("output_padding", [0] * len(given["stride"]))
    return "aten::_convolution", [*first, "transpose" in name, extra, given["groups"], *[False] * 4]


def _listed(node: graph_node.Node) -> Node:
    args, kwargs = graph_node.map_arg((node.args, node.kwargs), lambda each: each.meta["val"])
    name, arguments = f"penlight::{getattr(node.target, '__name__', node.target)}", [*args]
    if isinstance(node.target, OpOverload):
        schema = node.target._schema
        given = {each.name: kwargs.get(each.name, each.default) for each in schema.arguments}
        given |= dict(zip(given, args))
        name, arguments = schema.name, [*given.values()]
        if name in _CONVOLUTIONS:
            name, arguments = _convolution(name, given)
    return Node(name, node.meta.get("scope", ""), arguments, leaves(node.meta["val"]))


def get_trace_graph(f: Callable[..., Any], args: Any = (), kwargs: Any = None) -> tuple[Graph, Any]:
    """The ops that lead to `f`'s result, and that result."""
    args, results = args if isinstance(args, tuple) else (args,), []

    def run(*args: Any, **kwargs: Any) -> Any:
        scopes = state.scopes = _Scopes()
        try:
            result = f(*args, **kwargs)
            scopes.label_new_nodes()
        finally:
            state.scopes = None
        if state.recorder is None:
            results.append(result)
        return leaves_of(Tensor, result)

    static: list[dict[int, Any]] = [{} for _ in leaves_of(Tensor, (args, kwargs))]
    captured = capture(run, args, kwargs, owner=owner_of(f), axes=static)
    calls = [
        _listed(node)
        for node in captured.graph.nodes
        if node.op == "call_function"
        and node.target is not operator.getitem
        and any(isinstance(each, Described) for each in leaves(node.meta["val"]))
    ]
    return Graph(calls), results[-1]
