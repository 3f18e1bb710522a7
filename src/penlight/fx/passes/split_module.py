"""Cuts a graph into parts, each a module of its own."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any

from penlight import nn
from penlight._graph.graph import Graph
from penlight._graph.names import Namespace, follow
from penlight._graph.node import Node, map_arg
from penlight.fx.graph_module import GraphModule


def _in_order(parts: dict[Hashable, list[Node]], homes: dict[Node, Hashable]) -> list[Hashable]:
    """The parts as they first appear, but each after those whose values it needs."""
    needs = {
        key: {homes[used] for node in nodes for used in node.all_input_nodes if used in homes} - {key}
        for key, nodes in parts.items()
    }
    order: dict[Hashable, None] = {}
    while len(order) < len(parts):
        ready = [key for key in parts if key not in order and needs[key] <= order.keys()]
        if not ready:
            raise RuntimeError(
                f"the parts {[key for key in parts if key not in order]} need each other's values"
            )
        order[ready[0]] = None
    return list(order)


def split_module(
    m: GraphModule,
    root_m: nn.Module,
    split_callback: Callable[[Node], Hashable],
    qualname_map: dict[str, str] | None = None,
    keep_original_order: bool = False,
    keep_original_node_name: bool = False,
    keep_original_input_name: bool = True,
    *,
    partition_affix: str | None = None,
    tuple_return: bool = False,
) -> GraphModule:
    """A module that calls `submod_KEY` for each key that `split_callback` gives to the calls of `m`.

    `qualname_map` is filled with the old path of each moved submodule, by its new one. The parts keep their
    order wherever they can, with or without `keep_original_order`.
    """
    homes = {node: split_callback(node) for node in m.graph.nodes if node.op.startswith("call_")}
    parts: dict[Hashable, list[Node]] = {}
    for node, key in homes.items():
        parts.setdefault(key, []).append(node)
    top, values = Graph(), dict[Node, Node]()
    top.set_codegen(m.graph._codegen)
    members: dict[str, Any] = {}
    for node in m.graph.nodes:
        if node.op in ("placeholder", "get_attr"):
            values[node] = top.node_copy(node, values.__getitem__)
        if node.op == "get_attr":
            members[node.target] = follow(m, node.target)
    for key in _in_order(parts, homes):
        name = "_".join(str(word) for word in ("submod", partition_affix, key) if word is not None)
        nodes, graph, names = dict.fromkeys(parts[key]), Graph(), Namespace()
        inputs = dict.fromkeys(used for node in nodes for used in node.all_input_nodes if used not in nodes)
        outputs = [node for node in nodes if not node.users.keys() <= nodes.keys()]
        inner, held = {}, {}
        for at, node in enumerate(inputs):
            inner[node] = graph.placeholder(node.name if keep_original_input_name else f"arg_{at}", node.type)
            inner[node].meta = node.meta.copy()
        moved: dict[str, str] = {}
        for node in nodes:
            target = node.target
            if node.op == "call_module":
                flat = target.replace(".", "_")
                if target not in moved:  # two paths can flatten to one name
                    moved[target] = flat if flat not in names.taken else names.fresh(flat)
                    names.taken.add(flat)
                held[moved[target]], target = follow(m, target), moved[target]
            args, kwargs = map_arg((node.args, node.kwargs), inner.__getitem__)
            own_name = node.name if keep_original_node_name else None
            inner[node] = graph.create_node(node.op, target, args, kwargs, own_name, node.type)
            inner[node].meta, inner[node]._is_statement = node.meta.copy(), node._is_statement
        if qualname_map is not None:
            qualname_map.update({f"{name}.{new}": old for old, new in moved.items()})
        is_single = len(outputs) == 1 and not tuple_return
        graph.output(inner[outputs[0]] if is_single else tuple(inner[node] for node in outputs))
        members[name] = GraphModule(held, graph)
        call = top.call_module(name, tuple(values[node] for node in inputs))
        for at, node in enumerate(outputs):
            values[node] = call if is_single else top.call_function(operator.getitem, (call, at))
    for node in m.graph.find_nodes(op="output"):
        top.node_copy(node, values.__getitem__)
    return GraphModule(members, top)
