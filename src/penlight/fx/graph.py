"""Graphs, and the generation of their code."""

from penlight._graph.codegen import CodeGen, PythonCode, _PyTreeCodeGen, _PyTreeInfo
from penlight._graph.graph import Graph
from penlight._graph.node import Node, map_arg

__all__ = ["CodeGen", "Graph", "Node", "PythonCode", "_PyTreeCodeGen", "_PyTreeInfo", "map_arg"]


class _Namespace:
    """PyTorch's pickle of a graph holds one, as it does of the next."""


class _FindNodesLookupTable:
    pass
