"""Quantised layers. docs/quantization.md shows their use."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
