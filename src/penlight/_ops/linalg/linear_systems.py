"""Square systems of equations, and inverses."""

from __future__ import annotations

from math import prod

from penlight._core import return_types
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import can_cast, wrap_dims
from penlight._dispatch.spec import Array, ArrayModule
from penlight._ops.linalg.common import (
    holds_vectors,
    identity_like,
    info_spec,
    require_matrices,
    require_success,
    require_system,
    solution_spec,
)
from penlight._ops.linalg.elimination import factor_lu, in_double, row_order, substitute


@primitive(lambda A, B, upper, unit: solution_spec(A, B), needs="blas", batching="matrices")
def _substitute(xp: ArrayModule, A: Array, B: Array, upper: bool, unit: bool) -> Array:
    return substitute(xp, in_double(A), in_double(B), upper, unit)


@derivative(_substitute, "A", "B")
def _(
    grad: Tensor, needs: tuple[bool, bool], A: Tensor, result: Tensor, upper: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    grad = _substitute(A.mH, grad, not upper, unit)
    if not needs[0]:
        return None, grad
    whole = -(grad @ result.mH)
    return whole.triu(int(unit)) if upper else whole.tril(-int(unit)), grad


@composite("linalg")
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The X with `input @ X = B`, or `X @ input = B` if not `left`. Only one triangle of `input` is read."""
    B = B.to(input.dtype) if can_cast(B.dtype, input.dtype) else B
    require_system("linalg.solve_triangular", input, B, left)
    if left:
        return _substitute(input, B, upper, unitriangular)
    return _substitute(input.mT, B.mT, not upper, unitriangular).mT.clone()


@composite(autocast="cpu:float32")
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> tuple[Tensor, Tensor]:
    """The older form of `linalg.solve_triangular`, which also returns a copy of `A`."""
    require_system("triangular_solve", A, input)
    solution = _substitute(A.mT if transpose else A, input, upper != transpose, unitriangular)
    return return_types.triangular_solve(solution, A.expand(*solution.shape[:-2], -1, -1).clone())


@primitive(lambda A, B: (solution_spec(A, B), info_spec(A)), needs="blas", batching="matrices")
def _solve(xp: ArrayModule, A: Array, B: Array) -> tuple[Array, Array]:
    if B.size:
        try:
            return xp.linalg.solve(A, B), xp.zeros(A.shape[:-2], "int32")
        except xp.linalg.LinAlgError:
            pass  # NumPy says neither which matrix is singular nor what the others give
    packed, pivots, info = factor_lu(xp, A)
    exchanges = xp.eye(A.shape[-1])[row_order(xp, pivots, A.shape[-1])]
    return substitute(xp, packed, substitute(xp, packed, exchanges @ B, False, True), True, False), info


@derivative(_solve, "A", "B")
def _(
    grad: tuple[Tensor, None], needs: tuple[bool, bool], A: Tensor, result: tuple[Tensor, Tensor]
) -> tuple[Tensor | None, Tensor]:
    B_grad = _solve(A.mH, grad[0])[0]
    return -(B_grad @ result[0].mH) if needs[0] else None, B_grad


@composite("linalg")
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """`solve` and an `info` for each matrix: 0, or the position from one of the first zero pivot."""
    vectors = holds_vectors(A, B)
    if vectors and not left:
        raise RuntimeError("linalg.solve: with left=False, B must be a matrix; use B.unsqueeze(-2)")
    B = B.unsqueeze(-1) if vectors else B
    require_system("linalg.solve", A, B, left)
    X, info = _solve(A, B) if left else _solve(A.mT, B.mT)
    if check_errors:
        require_success("linalg.solve", info)
    return return_types.linalg_solve_ex(
        X.squeeze(-1).clone() if vectors else X if left else X.mT.clone(), info
    )


@composite("linalg", autocast="cpu:float32")
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X with `A @ X = B`, or `X @ A = B` if not `left`. `B` may be a vector, or one for each matrix."""
    return solve_ex(A, B, left=left, check_errors=True)[0]


@composite("linalg", autocast="cpu:float32")
def inv_ex(A: Tensor, *, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """`inv` and an `info` for each matrix: 0, or the position from one of the first zero pivot."""
    require_matrices("linalg.inv", A, square=True)
    inverse, info = _solve(A, identity_like(A))
    if check_errors:
        require_success("linalg.inv", info)
    return return_types.linalg_inv_ex(inverse, info)


@composite("linalg", autocast="cpu:float32")
def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return inv_ex(A, check_errors=True)[0]


@composite(autocast="cpu:float32")
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return inv(input)


def _as_square(name: str, input: Tensor, split: int) -> Tensor:
    rows, columns = prod(input.shape[:split]), prod(input.shape[split:])
    if rows != columns:
        raise RuntimeError(
            f"{name}: shape {tuple(input.shape)} split at {split} is {rows} by {columns}, not square"
        )
    return input.reshape(rows, columns)


@composite("linalg", autocast="cpu:float32")
def tensorinv(input: Tensor, ind: int = 2) -> Tensor:
    """The inverse with respect to `tensordot` over `ind` dimensions."""
    if not 0 < ind <= input.ndim:
        raise RuntimeError(f"linalg.tensorinv needs an ind from 1 to {input.ndim}, but got {ind}")
    return inv(_as_square("linalg.tensorinv", input, ind)).reshape(*input.shape[ind:], *input.shape[:ind])


@composite("linalg", autocast="cpu:float32")
def tensorsolve(input: Tensor, other: Tensor, dims: Ints | None = None) -> Tensor:
    """The X with `tensordot(input, X, X.ndim) = other`, after `dims` of `input` are moved to the end."""
    if dims:
        input = input.movedim(wrap_dims(dims, input.ndim), tuple(range(-len(dims), 0)))
    square = _as_square("linalg.tensorsolve", input, other.ndim)
    return solve(square, other.flatten()).reshape(input.shape[other.ndim :])
