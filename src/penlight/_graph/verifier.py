"""Holds a graph to its rules, runs it, and compares what it gives with what the program gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from penlight._aten.overloads import OpOverload
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._graph.graph import Graph
from penlight._graph.node import Node, map_arg


def verify(graph: Graph) -> None:
    """Raises RuntimeError unless the graph is flat and in order, and each call fits its op's schema."""
    graph.lint()
    kinds = [node.op for node in graph.nodes]
    if kinds[-1:] != ["output"] or kinds.count("output") > 1 or {"call_method", "call_module"} & {*kinds}:
        raise RuntimeError("a captured graph calls only functions, and ends with its one output")
    for node in graph.nodes:
        if isinstance(node.target, OpOverload):
            args, kwargs = map_arg((node.args, node.kwargs), lambda used: used.meta.get("val"))
            try:
                node.target._schema.bind(args, kwargs, numbers_are_tensors=node.target.numbers_are_tensors)
            except RuntimeError as error:
                raise RuntimeError(f"the node {node} does not fit its op: {error}") from None


def run(graph: Graph, attributes: Mapping[str, Any], *inputs: Any) -> Any:
    """The graph's result. `attributes` has the tensors and graphs that its get_attr nodes name."""
    last_users = {used: node for node in graph.nodes for used in node.all_input_nodes}
    values: dict[Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
    for node in graph.nodes:
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        if node.op == "get_attr":
            found = attributes[node.target]
            values[node] = partial(run, found, attributes) if isinstance(found, Graph) else found
        elif node.op == "call_function":
            values[node] = node.target(*args, **kwargs)
        elif node.op == "output":
            return args[0]
        for used in node.all_input_nodes:
            if last_users[used] is node:
                del values[used]
    return None


def differ(found: Tensor, expected: Tensor, slack: float) -> bool:
    """Whether they differ by more than a share of the largest element, where that is finite."""
    if found.shape != expected.shape or not found.numel():
        return found.shape != expected.shape
    if found.is_complex() or expected.is_complex():
        return differ(found.real, expected.real, slack) or differ(
            (found * -1j).real, (expected * -1j).real, slack
        )
    usable = expected.isfinite()
    found, expected = found.double().where(usable, 0), expected.double().where(usable, 0)
    return not ((found - expected).abs() <= slack * (1e-2 + expected.abs().max())).all()


def disagreement(found: Sequence[Any], expected: Sequence[Any], in_values: bool) -> str | None:
    """How a graph's results differ from the program's, if they do."""
    if len(found) != len(expected):
        return f"it has {len(found)} results, not {len(expected)}"
    for at, (ours, theirs) in enumerate(zip(found, expected)):
        if not (isinstance(ours, Tensor) and isinstance(theirs, Tensor)):
            is_number = isinstance(ours, int | float) and isinstance(theirs, int | float)
            if type(ours) is not type(theirs) or (
                is_number and in_values and abs(ours - theirs) > 1e-3 * abs(theirs)
            ):
                return f"result {at} is {ours!r}, not {theirs!r}"
        elif ours.dtype is not theirs.dtype or (in_values and ours.shape != theirs.shape):
            return f"result {at} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
        elif in_values:
            is_exact = not (ours.is_floating_point() or ours.is_complex())
            if differ(ours, theirs, 0 if is_exact else 5e-2 if ours.dtype in HALVES else 1e-3):
                return f"result {at} has other values"
    return None
