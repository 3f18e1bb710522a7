"""Ops that take functions."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
