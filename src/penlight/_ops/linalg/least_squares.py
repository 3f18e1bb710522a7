"""Least squares, by QR with or without column exchanges, or by the SVD."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.limits import finfo
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import (
    LinAlgError,
    diagonals,
    holds_vectors,
    require_matrices,
    require_success,
)
from penlight._ops.linalg.elimination import in_double
from penlight._ops.linalg.linear_systems import solve_triangular
from penlight._ops.linalg.products import require_one_dtype
from penlight._ops.linalg.qr import qr
from penlight._ops.linalg.svd import _as_pseudo_inverse, _pseudo_inverse, svdvals


def _independent_directions(xp: ArrayModule, matrix: Array, rcond: float) -> Array:
    """Orthonormal rows for the columns that QR with column exchanges counts into the rank.

    Each step takes the column with the most left over, until the triangle so far seems worse conditioned
    than `rcond`. Its extreme singular values are estimated a column at a time (Bischof, 1990).
    """
    rest, steps = matrix.T.copy(), min(matrix.shape)
    basis = xp.zeros((steps, len(matrix)), matrix.dtype)
    sizes, vectors = xp.zeros(2), xp.zeros((2, steps), matrix.dtype)  # for the largest and the smallest
    for step in range(steps):
        at = xp.einsum("ij,ij->i", rest.conj(), rest).real.argmax()
        fresh = rest[at] - (basis[:step].conj() @ rest[at]) @ basis[:step]
        length, above = xp.linalg.norm(fresh), basis[:step].conj() @ matrix[:, at]
        for end in range(2):
            corner = [[sizes[end], vectors[end, :step].conj() @ above], [0, length]]
            turn, values, _ = xp.linalg.svd(xp.array(corner))
            which = end if step else 0
            sizes[end], vectors[end, step] = values[which], turn[1, which]
            vectors[end, :step] *= turn[0, which]
        if length == 0 or (step and sizes[1] < rcond * sizes[0]):
            return basis[:step]
        basis[step] = fresh / length
        rest -= xp.outer(rest @ basis[step].conj(), basis[step])
        rest[at] = 0
    return basis


@primitive(
    lambda A, rcond: (
        Spec((*A.shape[:-2], A.shape[-1], A.shape[-2]), A.dtype),
        Spec(A.shape[:-2], dtypes.int64),
    ),
    needs="blas host",
    batching="matrices",
)
def _pivoted_inverse(xp: ArrayModule, A: Array, rcond: float) -> tuple[Array, Array]:
    """The pseudo-inverse of what lies in the span of the independent columns, and their count."""
    if not xp.isfinite(A).all():
        raise LinAlgError("linalg.lstsq cannot solve with a matrix that holds NaN or infinity")
    inverses, ranks = xp.zeros(A.mT.shape, A.dtype), xp.zeros(A.shape[:-2], "int64")
    for at in xp.ndindex(ranks.shape):
        if scale := abs(A[at]).max(initial=0):
            matrix = in_double(A[at]) / scale
            onto = _independent_directions(xp, matrix, rcond).conj()
            Q, R = xp.linalg.qr((onto @ matrix).conj().T)
            inverses[at], ranks[at] = Q @ xp.linalg.solve(R.conj().T, onto) / scale, len(onto)
    return inverses, ranks


def _solve_by_pivoting(A: Tensor, B: Tensor, rcond: float) -> tuple[Tensor, Tensor]:
    """With the rank. A tall matrix has the lengths and angles of its columns in the smaller R."""
    Q, R = qr(A.detach()) if A.shape[-2] > A.shape[-1] else (None, A.detach())
    inverse, rank = _pivoted_inverse(R, rcond)
    if will_differentiate(A):
        return _as_pseudo_inverse(A, inverse if Q is None else inverse @ Q.mH) @ B, rank
    B = B if Q is None else Q.mH @ B
    X = inverse @ B
    return X + inverse @ (B - R @ X), rank  # a second pass leaves as small a residual as substitution does


def _solve_full_rank(A: Tensor, B: Tensor) -> Tensor:
    tall = A.shape[-2] >= A.shape[-1]
    Q, R = qr(A if tall else A.mH)
    require_success(
        "linalg.lstsq", (diagonals(R) == 0).sum(-1), "not of full rank, as the driver 'gels' needs"
    )
    return solve_triangular(R, Q.mH @ B, upper=True) if tall else Q @ solve_triangular(R.mH, B, upper=False)


@composite("linalg", autocast="cpu:float32")
def lstsq(
    input: Tensor, b: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The smallest X that minimises `norm(input @ X - b)`, its squared residuals, rank and singular values.

    The driver `"gels"` assumes full rank and gives no rank. `"gelsy"`, the default, gives no residuals. Only
    `"gelsd"` and `"gelss"` give singular values. Residuals need every matrix to be tall and of full rank.
    """
    require_matrices("linalg.lstsq", input)
    require_one_dtype("linalg.lstsq", input, b)
    vectors = holds_vectors(input, b)
    B, driver = b.unsqueeze(-1) if vectors else b, "gelsy" if driver is None else str(driver).lower()
    if B.ndim != input.ndim or B.shape[-2] != input.shape[-2]:
        raise RuntimeError(
            f"linalg.lstsq: for matrices of shape {tuple(input.shape)}, b needs as many rows and dimensions, "
            f"or one dimension less, but its shape is {tuple(b.shape)}"
        )
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"linalg.lstsq: driver must be gels, gelsy, gelsd or gelss, but got {driver!r}")
    residuals, values = (input.new_empty(0, dtype=input.dtype.to_real()) for _ in range(2))
    rows, columns = input.shape[-2:]
    if driver == "gels":
        X, rank = _solve_full_rank(input, B), input.new_empty(0, dtype=dtypes.int64)
    else:
        eps = finfo(input.dtype).eps
        if rcond is None:
            rcond = eps * max(rows, columns)
        elif rcond < 0 or (driver == "gelsd" and not 0 < rcond < 1):  # as LAPACK's drivers take these
            rcond = eps
        if driver == "gelsy":
            X, rank = _solve_by_pivoting(input, B, rcond)
        else:
            inverse, rank = _pseudo_inverse(input, None, rcond, False)
            X = inverse @ B
    if driver in ("gelsd", "gelss"):
        values = svdvals(input.detach())
    if driver != "gelsy" and rows > columns and (input.is_meta or (rank == columns).all()):
        errors = input @ X - B
        residuals = (errors * errors.conj()).real.sum(-2)
    return return_types.linalg_lstsq(X.squeeze(-1).clone() if vectors else X, residuals, rank, values)
