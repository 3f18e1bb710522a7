"""Rewrites of a model for inference."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from penlight import nn
from penlight._graph.node import Node
from penlight._names import discovery as _discovery
from penlight.fx._symbolic_trace import symbolic_trace
from penlight.fx.graph_module import GraphModule
from penlight.nn.utils.fusion import fuse_conv_bn_eval

_PAIRS = ((nn.Conv1d, nn.BatchNorm1d), (nn.Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d))


def matches_module_pattern(pattern: Iterable[type], node: Node, modules: dict[str, Any]) -> bool:
    """Whether the node and its first argument call modules of the second and the first type."""
    return bool(node.args) and all(
        isinstance(each, Node) and each.op == "call_module" and type(modules.get(each.target)) is kind
        for kind, each in zip(pattern, (node.args[0], node))
    )


def replace_node_module(node: Node, modules: dict[str, Any], new_module: nn.Module) -> None:
    """Puts another module at the node's path, in the model and in `modules`."""
    parent, _, name = node.target.rpartition(".")
    modules[node.target] = new_module
    setattr(modules[parent], name, new_module)


def fuse(model: nn.Module, inplace: bool = False, no_trace: bool = False) -> GraphModule:
    """Folds each BatchNorm into the convolution whose result only it uses."""
    model = model if inplace else copy.deepcopy(model)
    traced = model if no_trace and isinstance(model, GraphModule) else symbolic_trace(model)
    modules, graph = dict(traced.named_modules()), copy.deepcopy(traced.graph)
    targets = [f"{node.target}." for node in graph.nodes if node.op in ("call_module", "get_attr")]
    for pattern in _PAIRS:
        for node in graph.nodes:
            if matches_module_pattern(pattern, node, modules) and modules[node.target].track_running_stats:
                layer = node.args[0]
                if (
                    len(layer.users) == 1
                    and sum(each.startswith(f"{layer.target}.") for each in targets) == 1
                ):
                    fused = fuse_conv_bn_eval(modules[layer.target], modules[node.target])
                    replace_node_module(layer, modules, fused)
                    node.replace_all_uses_with(layer)
                    graph.erase_node(node)
    return GraphModule(traced, graph)


def remove_dropout(model: nn.Module) -> GraphModule:
    """The model without its calls of `nn.Dropout`."""
    traced = symbolic_trace(model)
    for node in traced.graph.find_nodes(op="call_module"):
        if isinstance(traced.get_submodule(node.target), nn.Dropout):
            node.replace_all_uses_with(node.all_input_nodes[0])
            traced.graph.erase_node(node)
    return GraphModule(traced, traced.graph)


_discovery.explain_gaps(__name__)
