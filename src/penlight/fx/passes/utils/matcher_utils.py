"""Finds the places where one graph occurs in another."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from penlight import Tensor
from penlight._graph.graph import Graph
from penlight._graph.names import follow
from penlight._graph.node import Node, map_arg

Pairs = dict[Node, Any]


@dataclass
class InternalMatch:
    """`nodes_map` leads from the pattern's nodes to the graph's. A placeholder may stand for a constant."""

    anchors: list[Node]
    nodes_map: Pairs = field(default_factory=dict)
    placeholder_nodes: list[Any] = field(default_factory=list)
    returning_nodes: list[Node] = field(default_factory=list)

    def inner(self) -> list[Node]:
        """The graph's nodes that the match would replace."""
        return [node for key, node in self.nodes_map.items() if key.op not in ("placeholder", "output")]


def _same_member(ours: Node, theirs: Node) -> bool:
    """Any tensor stands for a tensor of the pattern, so that a pattern can have weights."""
    owners = ours.graph.owning_module, theirs.graph.owning_module
    if None in owners:
        return ours.target == theirs.target
    a, b = follow(owners[0], ours.target), follow(owners[1], theirs.target)
    return (isinstance(a, Tensor) and isinstance(b, Tensor)) or a is b


def _returns_to(inner: set[Node], inputs: list[Any]) -> bool:
    """Whether an input of the match is computed from the match itself."""
    seen: set[Node] = set()
    pending = [node for node in inputs if isinstance(node, Node)]
    while pending:
        if (node := pending.pop()) not in seen:
            seen.add(node)
            pending += node.all_input_nodes
    return not seen.isdisjoint(inner)


class SubgraphMatcher:
    """Placeholders match any value, or only placeholders if `match_placeholder`.

    With `match_output`, the pattern's result must be the graph's. With `ignore_literals`, numbers may differ.
    """

    def __init__(
        self,
        pattern: Graph,
        match_output: bool = False,
        match_placeholder: bool = False,
        remove_overlapping_matches: bool = True,
        ignore_literals: bool = False,
    ) -> None:
        if not len(pattern.nodes):
            raise ValueError("the pattern is empty")
        if dead := [n for n in pattern.nodes if n.op != "output" and not n.users and not n.is_impure()]:
            raise AssertionError(f"the pattern has nodes that nothing uses: {dead}")
        self.pattern, self.match_placeholder, self.ignore_literals = (
            pattern,
            match_placeholder,
            ignore_literals,
        )
        self.remove_overlapping_matches = remove_overlapping_matches
        output = pattern.output_node()
        self._returned: list[Node] = []
        map_arg(output.args, self._returned.append)
        effects = [n for n in pattern.nodes if not n.users and n.op not in ("placeholder", "output")]
        ends = [node for node in output.all_input_nodes if len(node.users) == 1]
        self._anchors = [*([output] if match_output else ends), *effects]

    def _unify(self, ours: Any, theirs: Any, pairs: Pairs) -> bool:
        """Whether the two are alike. It adds to `pairs` on the way, and needs no recursion through nodes."""
        pending = [(ours, theirs)]
        while pending:
            a, b = pending.pop()
            if isinstance(a, Node):
                if a in pairs:
                    if not (pairs[a] is b or (type(pairs[a]) is type(b) and pairs[a] == b)):
                        return False
                    continue
                is_free = a.op == "placeholder" and not self.match_placeholder
                if isinstance(b, Node) and any(b is taken for taken in pairs.values()):
                    return False
                pairs[a] = b
                if is_free:
                    continue
                if not isinstance(b, Node) or a.op != b.op:
                    return False
                if a.op.startswith("call_") and a.target != b.target:
                    return False
                if a.op == "get_attr" and not _same_member(a, b):
                    return False
                pending += [(a.kwargs, b.kwargs), (a.args, b.args)] if a.op != "placeholder" else []
            elif isinstance(a, dict) and isinstance(b, dict):
                if a.keys() != b.keys():
                    return False
                pending += [(a[key], b[key]) for key in reversed(a)]
            elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
                if len(a) != len(b):
                    return False
                pending += reversed(list(zip(a, b)))
            elif isinstance(a, slice) and isinstance(b, slice):
                pending.append(((a.start, a.stop, a.step), (b.start, b.stop, b.step)))
            elif isinstance(b, Node) or not (self.ignore_literals or (type(a) is type(b) and a == b)):
                return False
        return True

    def _assignments(self, anchors: list[Node], graph: Graph, pairs: Pairs) -> Iterator[Pairs]:
        if not anchors:
            yield pairs
            return
        for node in graph.find_nodes(op=anchors[0].op):
            if self._unify(anchors[0], node, tried := dict(pairs)):
                yield from self._assignments(anchors[1:], graph, tried)

    def match(self, graph: Graph) -> list[InternalMatch]:
        """The matches whose inner values nothing outside them uses."""
        found, taken = [], set[Node]()
        for pairs in self._assignments(self._anchors, graph, {}):
            inputs = [pairs.get(node) for node in self.pattern.find_nodes(op="placeholder")]
            match = InternalMatch(self._anchors, pairs, inputs, [pairs[node] for node in self._returned])
            inner = {node for node in match.inner() if node.op != "get_attr"}
            if any(not node.users.keys() <= inner for node in inner - set(match.returning_nodes)):
                continue
            if (len(self._returned) > 1 and _returns_to(inner, inputs)) or not taken.isdisjoint(inner):
                continue
            found.append(match)
            taken |= inner if self.remove_overlapping_matches else set()
        return found
