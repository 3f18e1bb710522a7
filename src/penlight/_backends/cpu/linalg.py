"""Factorisations of real matrices, and solving with them."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.limits import finfo
from penlight._core.tensor import Tensor
from penlight._dispatch.kernels import tuned
from penlight._ops.linalg import (
    cholesky,
    determinants,
    eigenvalues,
    least_squares,
    linear_systems,
    lu,
    matrix_functions,
    qr,
    svd,
)

tuned(cholesky._cholesky)(_C.cholesky)
tuned(cholesky._cholesky_solve)(_C.cholesky_solve)
tuned(cholesky._ldl_factor)(_C.ldl_factor)
tuned(lu._lu_factor)(_C.lu_factor)
tuned(lu._row_order)(_C.row_order)
tuned(linear_systems._substitute)(_C.substitute)
tuned(linear_systems._solve)(_C.solve)
tuned(determinants._det)(_C.det)
tuned(determinants._slogdet)(_C.slogdet)
tuned(qr._qr)(_C.qr)
tuned(eigenvalues._eigh)(_C.eigh)
tuned(svd._svd)(_C.svd)
tuned(matrix_functions.matrix_exp)(_C.matrix_exp)


@tuned(determinants._adjugate, dtypes.float32, dtypes.float64)
def _(A: Tensor) -> Any:
    """Declines unless every determinant is a normal number, and every inverse finite."""
    scales = determinants.det(A)
    adjugates = scales[..., None, None] * linear_systems.inv_ex(A)[0]
    if (scales.abs() < finfo(A.dtype).tiny).any() or not adjugates.isfinite().all():
        return NotImplemented
    return adjugates


@tuned(least_squares._pivoted_inverse)
def _(A: Tensor, rcond: float) -> Any:
    """Declines unless a bound on every condition number shows full rank, which needs no exchanges."""
    rows, columns = A.shape[-2:]
    if not A.numel() or rows > columns:
        return NotImplemented
    if rows == columns:
        inverse, slack = linear_systems.inv_ex(A)[0], 1.0
    else:  # the chosen columns alone can be worse conditioned than all together
        Q, R = qr.qr(A.mH)
        inverse, slack = linear_systems.solve_triangular(R.mH, Q, upper=False, left=False), columns**0.5
    if not (A.norm(dim=(-2, -1)) * inverse.norm(dim=(-2, -1)) * (slack * rcond) < 1).all():
        return NotImplemented
    return inverse, A.new_full(A.shape[:-2], rows, dtype=dtypes.int64)
