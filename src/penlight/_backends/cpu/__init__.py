"""Registers the tuned kernels over the ops, a file per family."""

from penlight._backends.cpu import (
    arrays,
    attention,
    convolution,
    indexing,
    normalization,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    shortcuts,
    softmax,
)
