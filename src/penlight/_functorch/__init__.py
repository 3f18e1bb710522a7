"""The parts of `func` that libraries reach into, under PyTorch's private name."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
