"""Matches the arguments of a node to the parameters of what it calls."""

from penlight._graph.signatures import ArgsKwargsPair, normalize_function, normalize_module
from penlight._names import discovery as _discovery

__all__ = ["ArgsKwargsPair", "normalize_function", "normalize_module"]
_discovery.explain_gaps(__name__)
