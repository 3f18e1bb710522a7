"""Every op, defined once. Importing a file defines its ops. docs/architecture.md shows how to add one."""

from penlight._names import discovery, upcalls
from penlight._ops.creation import factories, from_data, ranges
from penlight._ops.indexing import (
    flat,
    scatter_reductions,
    scatters,
    searching,
    selections,
    sorting,
    subscript,
)
from penlight._ops.linalg import (
    cholesky,
    contractions,
    determinants,
    eigenvalues,
    einsum,
    least_squares,
    linear_systems,
    low_rank,
    lu,
    matrix_functions,
    matrix_norms,
    products,
    qr,
    sparse_products,
    svd,
)
from penlight._ops.nn import (
    activations,
    adaptive_pooling,
    attention,
    binary_losses,
    class_losses,
    convolution,
    convolution_primitives,
    ctc,
    dropout,
    dropout_layers,
    embedding,
    embedding_bags,
    folding,
    grid_sampling,
    interpolation,
    low_bit,
    margin_losses,
    multi_head,
    native_norms,
    normalization,
    pooling,
    projected_losses,
    rectifiers,
    recurrent,
    regression_losses,
    smooth_activations,
    softmax,
    time_major,
)
from penlight._ops.pointwise import (
    arithmetic,
    bessel,
    bounds,
    comparison,
    division,
    error_functions,
    exponentials,
    gamma,
    logic,
    polynomials,
    powers,
    rounding,
    signs,
    trigonometry,
)
from penlight._ops.random import fills, rejection, sampling
from penlight._ops.reductions import (
    basic,
    calculus,
    counting,
    covariance,
    distances,
    histograms,
    order_statistics,
    scans,
    statistics,
)
from penlight._ops.shape import (
    broadcasting,
    complex_views,
    copies,
    diagonals,
    joins,
    padding,
    queries,
    rearranging,
    slices,
    splits,
    strided,
    view_copies,
    views,
)
from penlight._ops.signal import fft, stft, windows


def __getattr__(name: str) -> type:
    """PyTorch has the classes of `torch.ops` in a module of this name."""
    if name in ("OpOverload", "OpOverloadPacket"):
        return getattr(upcalls, name)
    return discovery.submodule(__name__, name)
