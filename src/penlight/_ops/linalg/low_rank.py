"""Approximate decompositions by random projection (Halko, Martinsson and Tropp, 2011)."""

from __future__ import annotations

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import floating
from penlight._ops.linalg.common import require_matrices, require_shape
from penlight._ops.linalg.qr import qr
from penlight._ops.linalg.svd import svd
from penlight._ops.random.sampling import randn

_USUAL_RANK = 6


@composite("torch")
def svd_lowrank(
    A: Tensor, q: int | None = _USUAL_RANK, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of rank `q` such that `U @ diag(S) @ V.mH` is near `A - M`. More rounds come nearer."""
    require_matrices("svd_lowrank", A)
    A = A if M is None else A - M
    wide = A.shape[-2] < A.shape[-1]
    A = A.mH if wide else A
    basis = qr(A @ randn(A.shape[-1], _USUAL_RANK if q is None else q, dtype=A.dtype, device=A.device))[0]
    for _ in range(2 if niter is None else niter):
        basis = qr(A @ qr(A.mH @ basis)[0])[0]
    U, S, Vh = svd(basis.mH @ A, False)
    U, V = basis @ U, Vh.mH.clone()
    return (V, S, U) if wide else (U, S, V)


@composite("torch")
def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows less their mean. V's columns are the principal directions."""
    require_shape("pca_lowrank", A)
    most = min(A.shape[-2:])
    q = min(_USUAL_RANK, most) if q is None else q
    if not 0 <= q <= most or niter < 0:
        raise ValueError(f"pca_lowrank needs q from 0 to {most} and niter from 0, but got {q} and {niter}")
    A = A.to(floating(A.dtype))
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
