"""What generated code calls to take nested inputs apart, and to build nested results."""

from penlight._graph.codegen import tree_flatten_spec, tree_unflatten

__all__ = ["tree_flatten_spec", "tree_unflatten"]
