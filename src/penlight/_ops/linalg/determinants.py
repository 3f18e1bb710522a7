"""Determinants."""

from __future__ import annotations

from math import nan

from penlight._core import return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import require_matrices
from penlight._ops.linalg.elimination import in_double
from penlight._ops.linalg.linear_systems import inv_ex


def _per_matrix(numbers: Tensor) -> Tensor:
    return numbers[..., None, None]


@primitive(lambda A: Spec(A.shape, A.dtype), needs="blas host", batching="matrices")
def _adjugate(xp: ArrayModule, A: Array) -> Array:
    """The determinant times the inverse. A singular matrix has one too, and so its determinant a gradient."""
    A = in_double(A)
    determinants = xp.asarray(xp.linalg.det(A))
    singular, regular = determinants == 0, abs(determinants) > 0
    result = xp.full_like(A, nan)
    result[regular] = determinants[regular][:, None, None] * xp.linalg.inv(A[regular])
    if (singular := singular & xp.isfinite(A).all((-2, -1))).any():
        U, S, Vh = xp.linalg.svd(A[singular])
        others = xp.where(xp.eye(A.shape[-1], dtype=bool), 1, S[:, None, :]).prod(-1)
        result[singular] = xp.linalg.det(U @ Vh)[:, None, None] * ((U * others[:, None, :]) @ Vh).mT.conj()
    return result


@derivative(_adjugate, "A")
def _(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    inverse = inv_ex(A)[0].mH
    return (grad * result.conj()).sum((-2, -1), True) * inverse - result.mH @ grad @ inverse


@primitive(lambda A: Spec(A.shape[:-2], A.dtype), needs="blas", batching="matrices")
def _det(xp: ArrayModule, A: Array) -> Array:
    return xp.linalg.det(A)


@derivative(_det, "A")
def _(grad: Tensor, A: Tensor) -> Tensor:
    return _per_matrix(grad) * _adjugate(A).mH


@composite("linalg", unique_name="linalg_det")
def det(A: Tensor) -> Tensor:
    """The determinant."""
    require_matrices("det", A, square=True)
    return _det(A)


@named("det", "The determinant.", "torch Tensor")
def _(input: Tensor) -> Tensor:
    return det(input)


@primitive(
    lambda A: (Spec(A.shape[:-2], A.dtype), Spec(A.shape[:-2], A.dtype.to_real())),
    needs="blas",
    batching="matrices",
)
def _slogdet(xp: ArrayModule, A: Array) -> tuple[Array, Array]:
    return xp.linalg.slogdet(A)


@derivative(_slogdet, "A")
def _(grad: tuple[Tensor, Tensor], A: Tensor, result: tuple[Tensor, Tensor]) -> Tensor:
    factor = grad[1] + 1j * (grad[0] * result[0].conj()).imag if A.is_complex() else grad[1]
    return _per_matrix(factor) * inv_ex(A)[0].mH


@composite("linalg", unique_name="linalg_slogdet")
def slogdet(A: Tensor) -> tuple[Tensor, Tensor]:
    """The determinant's sign, or its phase if it is complex, and the logarithm of its size."""
    require_matrices("slogdet", A, square=True)
    return return_types.linalg_slogdet(*_slogdet(A))


@named(
    "slogdet",
    "The determinant's sign, or its phase if it is complex, and the logarithm of its size.",
    "torch Tensor",
)
def _(input: Tensor) -> tuple[Tensor, Tensor]:
    return return_types.slogdet(*slogdet(input))


@composite()
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant; NaN if that is a negative real number."""
    sign, size = slogdet(input)
    return sign.log() + size if input.is_complex() else size.masked_fill(sign < 0, nan)
