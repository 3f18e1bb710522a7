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
