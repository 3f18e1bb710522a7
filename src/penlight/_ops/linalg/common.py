"""What the ops of linear algebra share. They work on the last two dimensions; any others are a batch."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.spec import Spec
from penlight._ops.creation.ranges import eye
from penlight._ops.linalg.products import require_one_dtype

_LAPACK_TYPES = (dtypes.float32, dtypes.float64, dtypes.complex64, dtypes.complex128)
# How far from zero the gradient along a vector's phase may be, for rounding's sake.
_PHASE_TOLERANCE = 1e-2


class LinAlgError(RuntimeError):
    """A matrix lacks a property that an algorithm needs, such as having an inverse."""

    __module__ = "penlight.linalg"


def require_shape(name: str, matrices: Tensor, square: bool = False) -> None:
    if matrices.ndim < 2 or (square and matrices.shape[-1] != matrices.shape[-2]):
        raise RuntimeError(
            f"{name} needs a {'square ' * square}matrix or a batch of them, but the shape is "
            f"{tuple(matrices.shape)}"
        )


def require_matrices(name: str, matrices: Tensor, square: bool = False) -> None:
    require_shape(name, matrices, square)
    if matrices.dtype not in _LAPACK_TYPES:
        raise NotImplementedError(
            f"{name} does not take {matrices.dtype}; convert to float32, float64 or a complex type"
        )


def require_system(name: str, A: Tensor, B: Tensor, left: bool = True) -> None:
    """For `A @ X = B`, or `X @ A = B` if not `left`."""
    require_matrices(name, A, square=True)
    require_shape(name, B)
    require_one_dtype(name, A, B)
    if B.shape[-2 if left else -1] != A.shape[-1]:
        raise RuntimeError(
            f"{name}: no X has {'A @ X' if left else 'X @ A'} = B for A of shape {tuple(A.shape)} and B of "
            f"shape {tuple(B.shape)}"
        )


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right-hand side is one vector, or one for each matrix."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


def solution_spec(A: Tensor, B: Tensor) -> Spec:
    return Spec((*_C.broadcast_shapes([A.shape[:-2], B.shape[:-2]]), *B.shape[-2:]), B.dtype)


def info_spec(matrices: Tensor) -> Spec:
    return Spec(matrices.shape[:-2], dtypes.int32)


def require_success(
    name: str, info: Tensor, fault: str = "singular: pivot {} is zero", error: type[Exception] = LinAlgError
) -> None:
    """Raises for the first matrix whose `info` is not zero."""
    if info.is_meta or not (info != 0).any():
        return
    at = tuple(info.nonzero()[0].tolist())
    raise error(f"{name}: the matrix{f' at {at}' if at else ''} is {fault.format(int(info[at]))}")


def identity_like(matrices: Tensor, columns: int | None = None) -> Tensor:
    """One identity matrix with as many rows."""
    rows = matrices.shape[-2]
    return eye(rows, rows if columns is None else columns, dtype=matrices.dtype, device=matrices.device)


def diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def divide_unless_unused(grad: Tensor, divisor: Tensor) -> Tensor:
    """The quotient, with zero for `0 / 0`: equal eigenvalues do no harm if their vectors go unused."""
    return grad / divisor.where((divisor != 0) | (grad != 0), 1)


def divide_by_gaps(matrices: Tensor, values: Tensor) -> Tensor:
    """Divides element `i, j` by `values[j] - values[i]`, and makes the diagonal zero."""
    off_diagonal = identity_like(matrices) == 0
    return divide_unless_unused(matrices.where(off_diagonal, 0), values.unsqueeze(-2) - values.unsqueeze(-1))


def require_free_phase(name: str, overlaps: Tensor) -> None:
    """`overlaps` has each vector's product with its gradient on the diagonal."""
    if (
        overlaps.is_complex()
        and not overlaps.is_meta
        and (diagonals(overlaps).imag.abs() > _PHASE_TOLERANCE).any()
    ):
        raise RuntimeError(
            f"{name}: the phase of each complex vector is arbitrary, but what is differentiated depends on it"
        )
