"""Quantised layers. Only the dynamic ones are provided."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
