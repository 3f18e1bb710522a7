"""Captures a model as a graph, changes it, and generates Python from it."""

from penlight._graph.codegen import CodeGen
from penlight._graph.graph import Graph
from penlight._graph.node import Node, has_side_effect, map_arg
from penlight._names import discovery as _discovery
from penlight.fx._symbolic_trace import PH, Tracer, symbolic_trace, wrap
from penlight.fx.graph_module import GraphModule
from penlight.fx.interpreter import Interpreter, Transformer
from penlight.fx.proxy import Proxy
from penlight.fx.subgraph_rewriter import replace_pattern

__all__ = [
    "PH",
    "CodeGen",
    "Graph",
    "GraphModule",
    "Interpreter",
    "Node",
    "Proxy",
    "Tracer",
    "Transformer",
    "has_side_effect",
    "map_arg",
    "replace_pattern",
    "symbolic_trace",
    "wrap",
]
_discovery.explain_gaps(__name__)
