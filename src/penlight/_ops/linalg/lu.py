"""The LU factorisation with row exchanges, and solving with it."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import (
    identity_like,
    info_spec,
    require_matrices,
    require_shape,
    require_success,
    require_system,
    solution_spec,
)
from penlight._ops.linalg.elimination import factor_lu, row_order
from penlight._ops.linalg.linear_systems import solve_triangular
from penlight._ops.shape.joins import cat


def _pivots_shape(matrices: Tensor) -> tuple[int, ...]:
    return (*matrices.shape[:-2], min(matrices.shape[-2:]))


@primitive(
    lambda pivots, rows: Spec((*pivots.shape[:-1], rows), dtypes.int64), needs="host", batching="matrices"
)
def _row_order(xp: ArrayModule, pivots: Array, rows: int) -> Array:
    if ((pivots < 1) | (pivots > rows)).any():
        raise RuntimeError(f"pivots must be from 1 to {rows}, but span {pivots.min()} to {pivots.max()}")
    return row_order(xp, pivots, rows)


def _checked_order(name: str, packed: Tensor, pivots: Tensor) -> Tensor:
    if pivots.dtype is not dtypes.int32 or pivots.shape != _pivots_shape(packed):
        raise RuntimeError(
            f"{name} needs int32 pivots of shape {_pivots_shape(packed)}, as lu_factor gives, but got "
            f"{pivots.dtype} of {tuple(pivots.shape)}"
        )
    return _row_order(pivots, packed.shape[-2])


def _reordered(matrices: Tensor, order: Tensor) -> Tensor:
    return matrices.gather(-2, order.unsqueeze(-1).expand(matrices.shape))


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    steps = min(packed.shape[-2:])
    return packed[..., :steps].tril(-1) + identity_like(packed, steps), packed[..., :steps, :].triu()


@primitive(
    lambda A: (Spec(A.shape, A.dtype), Spec(_pivots_shape(A), dtypes.int32), info_spec(A)),
    needs="blas host",
    batching="matrices",
)
def _lu_factor(xp: ArrayModule, A: Array) -> tuple[Array, Array, Array]:
    return factor_lu(xp, A)


@derivative(_lu_factor, "A")
def _(grad: tuple[Tensor, None, None], result: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    packed, pivots, _ = result
    steps = min(packed.shape[-2:])
    L, U = _triangles(packed[..., :steps, :steps])
    # What lies beside or below the square part was solved from it. At most one of the two has elements.
    beside = solve_triangular(L.mH, grad[0][..., :steps, steps:], upper=True)
    below = solve_triangular(U.mH, grad[0][..., steps:, :steps], upper=False, left=False)
    L_grad = grad[0][..., :steps, :steps] - beside @ packed[..., :steps, steps:].mH
    U_grad = grad[0][..., :steps, :steps] - packed[..., steps:, :steps].mH @ below
    square = solve_triangular(L.mH, (L.mH @ L_grad).tril(-1) + (U_grad @ U.mH).triu(), upper=True)
    square = solve_triangular(U.mH, square, upper=False, left=False)
    whole = cat([square, below], -2) if packed.shape[-2] > steps else cat([square, beside], -1)
    return _reordered(whole, _row_order(pivots, packed.shape[-2]).argsort())


@composite("linalg")
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """`lu_factor` and an `info` for each matrix: 0, or the position from one of the first zero pivot."""
    require_matrices("linalg.lu_factor", A)
    if not pivot:
        raise NotImplementedError("there is no LU factorisation without row exchanges; leave pivot=True")
    packed, pivots, info = _lu_factor(A)
    if check_errors:
        require_success("linalg.lu_factor", info, error=RuntimeError)
    return return_types.linalg_lu_factor_ex(packed, pivots, info)


@composite("linalg")
def lu_factor(A: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor]:
    """L and U in one matrix, and the row, counted from one, that each step brought up."""
    return return_types.linalg_lu_factor(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


@named(
    "lu",
    "The older form of `linalg.lu_factor`, or of `lu_factor_ex` with `get_infos`.",
    "torch Tensor",
    autocast="cpu:float32",
)
def _(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    factors = lu_factor_ex(A, pivot=pivot)
    return factors if get_infos else factors[:2]


@composite("torch")
def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """P, L and U from what `linalg.lu_factor` gave. Those that are not asked for are empty."""
    require_shape("lu_unpack", LU_data)
    P, L, U = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        P = identity_like(LU_data)[_checked_order("lu_unpack", LU_data, LU_pivots).argsort()]
    if unpack_data:
        L, U = _triangles(LU_data)
    return return_types.lu_unpack(P, L, U)


@composite("linalg", unique_name="linalg_lu")
def lu(A: Tensor, *, pivot: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    """A permutation P, a lower triangular L with ones on its diagonal and an upper U: `A = P @ L @ U`."""
    return return_types.linalg_lu(*lu_unpack(*lu_factor_ex(A, pivot=pivot)[:2]))


@composite("linalg", unique_name="linalg_lu_solve")
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """Like `solve`, given what `lu_factor` made of A. With `adjoint` it solves for `A.mH`."""
    require_system("linalg.lu_solve", LU, B, left)
    if not left:
        return lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mH.clone()
    order = _checked_order("linalg.lu_solve", LU, pivots)
    if adjoint:
        halfway = solve_triangular(LU.mH, B, upper=False)
        return _reordered(solve_triangular(LU.mH, halfway, upper=True, unitriangular=True), order.argsort())
    exchanged = _reordered(B.expand(*solution_spec(LU, B).shape or ()), order)
    return solve_triangular(LU, solve_triangular(LU, exchanged, upper=False, unitriangular=True), upper=True)


@named("lu_solve", "The older form of `linalg.lu_solve`.", "torch Tensor", autocast="cpu:float32")
def _(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    return lu_solve(LU_data, LU_pivots, input)
