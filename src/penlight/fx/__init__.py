"""Captures a model as a graph, changes it, and generates Python from it."""

from penlight._graph.codegen import CodeGen
from penlight._graph.graph import Graph
from penlight._graph.node import Node, has_side_effect, map_arg
from penlight._names import discovery as _discovery
from penlight.fx.graph_module import GraphModule

__all__ = ["CodeGen", "Graph", "GraphModule", "Node", "has_side_effect", "map_arg"]
_discovery.explain_gaps(__name__)
