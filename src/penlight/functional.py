"""Where PyTorch defines the top-level functions that it writes in Python, and libraries find them."""

from penlight import (
    Tensor,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    block_diag,
    broadcast_shapes,
    broadcast_tensors,
    cartesian_prod,
    cdist,
    chain_matmul,
    einsum,
    istft,
    lu,
    meshgrid,
    norm,
    pca_lowrank,
    split,
    stft,
    svd_lowrank,
    tensordot,
    unique,
    unique_consecutive,
    unravel_index,
)
from penlight._names import discovery as _discovery
from penlight.nn import functional as F

_discovery.explain_gaps(__name__)
