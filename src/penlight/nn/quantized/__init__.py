"""The older path of `ao.nn.quantized`."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
