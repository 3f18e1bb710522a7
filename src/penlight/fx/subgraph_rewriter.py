"""Replaces each occurrence of one small graph by another."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from penlight._graph.graph import Graph
from penlight._graph.names import follow
from penlight._graph.node import Node, map_aggregate
from penlight.fx._symbolic_trace import symbolic_trace
from penlight.fx.graph_module import GraphModule, _assign_attr
from penlight.fx.passes.utils.matcher_utils import InternalMatch, SubgraphMatcher


class Match(NamedTuple):
    """`nodes_map` leads from the pattern's nodes, of which `anchor` is the last, to those that matched."""

    anchor: Node
    nodes_map: dict[Node, Node]


@dataclass
class ReplacedPatterns:
    anchor: Node
    nodes_map: dict[Node, Node]
    replacements: list[Node]


def _graph_of(source: Any) -> Graph:
    if isinstance(source, Graph):
        return source
    return (source if isinstance(source, GraphModule) else symbolic_trace(source)).graph


def _bring_members(gm: GraphModule, graph: Graph, nodes: list[Node], paths: dict[str, str]) -> None:
    """A name that `gm` has means its own member, unless the tracer made the name up for a constant."""
    for node in nodes:
        if node.op in ("get_attr", "call_module"):
            if (path := node.target) not in paths:
                new = path
                while path.startswith("_tensor_constant") and hasattr(gm, new):
                    new += "_"
                paths[path] = new
                try:
                    follow(gm, new)
                except AttributeError:
                    if graph.owning_module is None:
                        raise RuntimeError(f"the replacement needs {path!r}, which no module has") from None
                    _assign_attr(copy.deepcopy(follow(graph.owning_module, path)), gm, new)
            node.target = paths[path]


def _restore_order(graph: Graph, new: list[Node]) -> None:
    """Moves whatever now stands before a value that it uses to just after that value."""
    pending = list(new)
    while pending:
        node = pending.pop()
        for user in [user for user in node.users if user < node]:
            node.append(user)
            pending.append(user)


def replace_pattern_with_filters(
    gm: GraphModule,
    pattern: Any,
    replacement: Any = None,
    match_filters: Sequence[Callable[[InternalMatch, Graph, Graph], bool]] | None = None,
    ignore_literals: bool = False,
    replacement_callback: Callable[[InternalMatch, Graph, Graph], Graph] | None = None,
) -> list[ReplacedPatterns]:
    """`replace_pattern` for the matches that pass every filter. The callback can give each its own graph."""
    graph, sought = gm.graph, _graph_of(pattern)
    matches = SubgraphMatcher(sought, ignore_literals=ignore_literals).match(graph)
    matches = [match for match in matches if all(test(match, graph, sought) for test in match_filters or ())]
    common = None if replacement_callback else _graph_of(replacement)
    successors: dict[Node, Any] = {}  # an input of one match may be the result of an earlier one
    paths: dict[str, str] = {}
    done = []
    for match in matches:
        new = _graph_of(replacement_callback(match, graph, sought) if replacement_callback else common)
        parameters, results = new.find_nodes(op="placeholder"), list[Any]()
        map_aggregate(new.output_node().args, results.append)
        if (len(parameters), len(results)) != (len(match.placeholder_nodes), len(match.returning_nodes)):
            raise AssertionError("the replacement must have as many inputs and results as the pattern")
        inputs = map_aggregate(
            match.placeholder_nodes, lambda v: successors.get(v, v) if isinstance(v, Node) else v
        )
        copies = dict(zip(parameters, inputs))
        with graph.inserting_before(max(match.inner()).next):
            graph.graph_copy(new, copies)
        made = [node for key, node in copies.items() if key.op != "placeholder"]
        _bring_members(gm, new, made, paths if common else {})
        for old, result in zip(match.returning_nodes, results):
            successors[old] = copies[result] if isinstance(result, Node) else result
            old.replace_all_uses_with(successors[old], lambda user, made=made: user not in made)  # type: ignore[misc]
        for node in sorted(match.inner(), reverse=True):
            if not node.users and not node._erased:
                graph.erase_node(node)
        _restore_order(graph, made if len(results) > 1 else [])
        done.append(ReplacedPatterns(match.anchors[0], match.nodes_map, made))
    gm.recompile()
    return done


def replace_pattern(gm: GraphModule, pattern: Any, replacement: Any) -> list[Match]:
    """Changes `gm` in place. The other two are functions or graphs with the same inputs.

    Of matches that overlap, the first counts.
    """
    return [
        Match(each.anchor, each.nodes_map) for each in replace_pattern_with_filters(gm, pattern, replacement)
    ]
