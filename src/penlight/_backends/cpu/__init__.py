"""Registers the tuned kernels over the ops, a file per family."""

from penlight._backends.cpu import (
    arrays,
    attention,
    convolution,
    ctc,
    distances,
    fft,
    indexing,
    linalg,
    normalization,
    pointwise,
    pooling,
    products,
    recurrent,
    reductions,
    selection,
    shortcuts,
    softmax,
    sparse_products,
)
