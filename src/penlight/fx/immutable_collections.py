"""The lists and dicts in a node's arguments."""

from penlight._graph.immutable import immutable_dict, immutable_list

__all__ = ["immutable_dict", "immutable_list"]
