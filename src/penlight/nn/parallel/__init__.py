"""Wrappers that spread a model's work over devices."""

from penlight.nn.parallel.data_parallel import DataParallel as DataParallel
