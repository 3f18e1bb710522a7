"""The Cholesky and LDL factorisations of symmetric or Hermitian matrices, and solving with them."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.creation.ranges import arange
from penlight._ops.linalg.common import (
    diagonals,
    identity_like,
    info_spec,
    require_matrices,
    require_success,
    require_system,
    solution_spec,
)
from penlight._ops.linalg.elimination import factor_cholesky, factor_ldl, in_double, solve_ldl, substitute
from penlight._ops.linalg.linear_systems import solve_triangular
from penlight._ops.shape.joins import cat


@primitive(lambda A: (Spec(A.shape, A.dtype), info_spec(A)), needs="blas", batching="matrices")
def _cholesky(xp: ArrayModule, A: Array) -> tuple[Array, Array]:
    try:
        factor = xp.linalg.cholesky(A)
    except xp.linalg.LinAlgError:
        return factor_cholesky(xp, A)
    if xp.isnan(factor.diagonal(0, -2, -1)).any():  # some builds of LAPACK let NaN through
        return factor_cholesky(xp, A)
    return factor, xp.zeros(A.shape[:-2], "int32")


@derivative(_cholesky, "A")
def _(grad: tuple[Tensor, None], result: tuple[Tensor, Tensor]) -> Tensor:
    L = result[0]
    product, numbers = (L.mH @ grad[0]) / 2, arange(L.shape[-1], device=L.device)
    halfway = solve_triangular(L.mH, product.where(numbers[:, None] >= numbers, product.mH), upper=True)
    return solve_triangular(L, halfway, upper=False, left=False)


@composite("linalg", autocast="cpu:float32")
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> tuple[Tensor, Tensor]:
    """`cholesky` and an `info` for each matrix: 0, or the size of the first corner that has no factor."""
    require_matrices("linalg.cholesky", input, square=True)
    factor, info = _cholesky(input.mT if upper else input)
    if check_errors:
        require_success("linalg.cholesky", info, "not positive-definite, starting with its first {} rows")
    return return_types.linalg_cholesky_ex(factor.mT.clone() if upper else factor, info)


@composite("linalg torch Tensor", autocast="cpu:float32")
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mH = input`, or `L.mH` if `upper`. Only that triangle is read.

    The gradient is the one among Hermitian matrices.
    """
    return cholesky_ex(input, upper=upper, check_errors=True)[0]


def _as_lower(factor: Tensor, upper: bool) -> Tensor:
    return factor.mH if upper else factor


@primitive(lambda B, L: solution_spec(L, B), needs="blas", batching="matrices")
def _cholesky_solve(xp: ArrayModule, B: Array, L: Array) -> Array:
    L = in_double(L)
    return substitute(xp, L.mT.conj(), substitute(xp, L, in_double(B), False, False), True, False)


@derivative(_cholesky_solve, "B", "L")
def _(grad: Tensor, needs: tuple[bool, bool], L: Tensor, result: Tensor) -> tuple[Tensor, Tensor | None]:
    # As in PyTorch, this counts the whole of L as part of `L @ L.mH`, with the triangle that is never read.
    grad = _cholesky_solve(grad, L)
    if not needs[1]:
        return grad, None
    if 4 * grad.shape[-1] < L.shape[-1]:  # with few columns, no product of two squares is needed
        return grad, -cat([grad, result], -1) @ (cat([result, grad], -1).mH @ L)
    half = grad @ result.mH
    return grad, -((half + half.mH) @ L)


@composite(autocast="cpu:float32")
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X with `A @ X = input`, given the Cholesky factor `input2` of A."""
    require_system("cholesky_solve", input2, input)
    return _cholesky_solve(input, _as_lower(input2, upper))


@composite(autocast="cpu:float32")
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is given."""
    require_matrices("cholesky_inverse", input, square=True)
    zeros = diagonals(input) == 0
    require_success("cholesky_inverse", zeros.sum(-1), "singular: its factor has {} zeros on the diagonal")
    return _cholesky_solve(identity_like(input), _as_lower(input, upper))


@primitive(
    lambda A, hermitian: (Spec(A.shape, A.dtype), Spec(A.shape[:-1], dtypes.int32), info_spec(A)),
    needs="blas host",
    batching="matrices",
)
def _ldl_factor(xp: ArrayModule, A: Array, hermitian: bool) -> tuple[Array, Array, Array]:
    packed, pivots, info = xp.empty_like(A), xp.empty(A.shape[:-1], "int32"), xp.empty(A.shape[:-2], "int32")
    for at in xp.ndindex(info.shape):
        packed[at], pivots[at], info[at] = factor_ldl(xp, A[at], hermitian)
    return packed, pivots, info


@composite("linalg")
def ldl_factor_ex(
    input: Tensor, *, hermitian: bool = False, check_errors: bool = False
) -> tuple[Tensor, Tensor, Tensor]:
    """`ldl_factor` and an `info` for each matrix: 0, or the position from one of the first zero in D."""
    require_matrices("linalg.ldl_factor", input, square=True)
    packed, pivots, info = _ldl_factor(input, hermitian)
    if check_errors:
        require_success("linalg.ldl_factor", info, error=RuntimeError)
    return return_types.linalg_ldl_factor_ex(packed, pivots, info)


@composite("linalg")
def ldl_factor(input: Tensor, *, hermitian: bool = False) -> tuple[Tensor, Tensor]:
    """`L @ D @ L.mT`, or `L.mH` if `hermitian`, packed for `ldl_solve`. It reads the lower triangle."""
    return return_types.linalg_ldl_factor(*ldl_factor_ex(input, hermitian=hermitian, check_errors=True)[:2])


def _ldl_solve_rule(LD: Tensor, pivots: Tensor, B: Tensor, hermitian: bool) -> Spec:
    require_system("linalg.ldl_solve", LD, B)
    require_kind("linalg.ldl_solve's pivots", pivots.dtype, "int")
    if pivots.shape != LD.shape[:-1]:
        raise RuntimeError(
            f"linalg.ldl_solve needs pivots of shape {tuple(LD.shape[:-1])}, but got {tuple(pivots.shape)}"
        )
    return solution_spec(LD, B)


@primitive(_ldl_solve_rule, "linalg", needs="blas host")
def ldl_solve(xp: ArrayModule, LD: Array, pivots: Array, B: Array, *, hermitian: bool = False) -> Array:
    """The X with `A @ X = B`, given what `ldl_factor` made of A."""
    if ((pivots == 0) | (abs(pivots.astype("float64")) > LD.shape[-1])).any():
        raise RuntimeError(f"linalg.ldl_solve needs pivots from 1 to {LD.shape[-1]}, or their negations")
    batch = xp.broadcast_shapes(LD.shape[:-2], B.shape[:-2])
    LD, X = xp.broadcast_to(LD, batch + LD.shape[-2:]), xp.broadcast_to(B, batch + B.shape[-2:]).copy()
    pivots = xp.broadcast_to(pivots, LD.shape[:-1])
    for at in xp.ndindex(batch):
        X[at] = solve_ldl(xp, LD[at], pivots[at].tolist(), X[at], hermitian)
    return X
