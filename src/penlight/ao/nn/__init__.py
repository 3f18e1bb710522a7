"""Layers for quantised models."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
