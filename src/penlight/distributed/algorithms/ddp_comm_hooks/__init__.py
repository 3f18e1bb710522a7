"""Hooks for `DistributedDataParallel.register_comm_hook`."""

from penlight._names import discovery

discovery.explain_gaps(__name__)
