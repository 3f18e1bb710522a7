"""Registers the tuned kernels over the ops, a file per family."""
