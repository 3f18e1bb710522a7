"""Analyses and rewrites of graphs."""

from penlight._names import discovery as _discovery

_discovery.explain_gaps(__name__)
