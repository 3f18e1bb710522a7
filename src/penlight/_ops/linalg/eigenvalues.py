"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from penlight._core import return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import (
    LinAlgError,
    diagonals,
    divide_by_gaps,
    require_free_phase,
    require_matrices,
)
from penlight._ops.linalg.linear_systems import solve_ex


def _eigh_rule(A: Tensor, UPLO: str, vectors: bool) -> tuple[Spec, Spec]:
    require_matrices("linalg.eigh", A, square=True)
    if UPLO not in ("L", "U", "l", "u"):
        error = RuntimeError if isinstance(UPLO, str) else TypeError
        raise error(f"linalg.eigh: UPLO names the triangle to read, 'L' or 'U', but got {UPLO!r}")
    return Spec(A.shape[:-1], A.dtype.to_real()), Spec(A.shape if vectors else (0,), A.dtype)


@primitive(_eigh_rule, needs="blas", batching="matrices")
def _eigh(xp: ArrayModule, A: Array, UPLO: str, vectors: bool) -> tuple[Array, Array]:
    try:
        values, V = xp.linalg.eigh(A, UPLO) if vectors else (xp.linalg.eigvalsh(A, UPLO), xp.empty(0))
    except xp.linalg.LinAlgError:
        raise LinAlgError("linalg.eigh did not converge; is every element finite?") from None
    if not xp.isfinite(A).all():  # LAPACK can make finite values of a NaN
        values[~xp.isfinite(xp.tril(A) if UPLO in "Ll" else xp.triu(A)).all((-2, -1))] = xp.nan
    return values, V


@derivative(_eigh, "A")
def _(grad: tuple[Tensor, Tensor], result: tuple[Tensor, Tensor]) -> Tensor:
    values, V = result
    overlaps = V.mH @ grad[1]
    require_free_phase("linalg.eigh", overlaps)
    return V @ (divide_by_gaps((overlaps - overlaps.mH) / 2, values) + grad[0].diag_embed()) @ V.mH


@composite("linalg", autocast="cpu:float32")
def eigh(input: Tensor, UPLO: str = "L") -> tuple[Tensor, Tensor]:
    """The ascending eigenvalues of a Hermitian matrix, and orthonormal eigenvectors as columns.

    Only the triangle `UPLO` is read. The gradient is the one among Hermitian matrices.
    """
    return return_types.linalg_eigh(*_eigh(input, UPLO, True))


@composite("linalg", autocast="cpu:float32")
def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of `eigh` alone."""
    return _eigh(input, UPLO, will_differentiate(input))[0]


def _eig_rule(A: Tensor, vectors: bool) -> tuple[Spec, Spec]:
    require_matrices("linalg.eig", A, square=True)
    return Spec(A.shape[:-1], A.dtype.to_complex()), Spec(A.shape if vectors else (0,), A.dtype.to_complex())


@primitive(_eig_rule, needs="blas host", batching="matrices")
def _eig(xp: ArrayModule, A: Array, vectors: bool) -> tuple[Array, Array]:
    try:
        return xp.linalg.eig(A) if vectors else (xp.linalg.eigvals(A), xp.empty(0))
    except xp.linalg.LinAlgError:
        raise LinAlgError("linalg.eig did not converge; is every element finite?") from None


@derivative(_eig, "A")
def _(grad: tuple[Tensor, Tensor], result: tuple[Tensor, Tensor]) -> Tensor:
    values, V = result
    overlaps = V.mH @ grad[1]
    require_free_phase("linalg.eig", overlaps)
    # Each vector has length one, so the part of its gradient along itself has no effect.
    overlaps = overlaps - V.mH @ (V * diagonals(overlaps).real.unsqueeze(-2))
    return solve_ex(V.mH, (divide_by_gaps(overlaps, values.conj()) + grad[0].diag_embed()) @ V.mH)[0]


@composite("linalg", autocast="cpu:float32")
def eig(input: Tensor) -> tuple[Tensor, Tensor]:
    """The complex eigenvalues, in no set order, and eigenvectors of length one as columns."""
    return return_types.linalg_eig(*_eig(input, True))


@composite("linalg", autocast="cpu:float32")
def eigvals(input: Tensor) -> Tensor:
    """The eigenvalues of `eig` alone."""
    return _eig(input, will_differentiate(input))[0]
