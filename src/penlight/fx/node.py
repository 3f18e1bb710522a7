"""Nodes, and the functions that walk their arguments."""

from penlight._graph.names import printed_path as _get_qualified_name
from penlight._graph.node import (
    Argument,
    Node,
    Target,
    _side_effectful_functions,
    has_side_effect,
    map_aggregate,
    map_arg,
)

__all__ = [
    "Argument",
    "Node",
    "Target",
    "_get_qualified_name",
    "_side_effectful_functions",
    "has_side_effect",
    "map_aggregate",
    "map_arg",
]
