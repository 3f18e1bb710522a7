"""The singular value decomposition, and what follows from it: ranks and pseudo-inverses."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.limits import finfo
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import (
    LinAlgError,
    diagonals,
    divide_by_gaps,
    divide_unless_unused,
    require_free_phase,
    require_matrices,
)
from penlight._ops.linalg.eigenvalues import eigh, eigvalsh
from penlight._ops.shape.copies import _full


def _svd_rule(A: Tensor, full: bool, vectors: bool) -> tuple[Spec, Spec, Spec]:
    require_matrices("linalg.svd", A)
    *batch, rows, columns = A.shape
    count = min(rows, columns)
    U = Spec((*batch, rows, rows if full else count) if vectors else (0,), A.dtype)
    Vh = Spec((*batch, columns if full else count, columns) if vectors else (0,), A.dtype)
    return U, Spec((*batch, count), A.dtype.to_real()), Vh


@primitive(_svd_rule, needs="blas", batching="matrices")
def _svd(xp: ArrayModule, A: Array, full: bool, vectors: bool) -> tuple[Array, Array, Array]:
    finite = xp.isfinite(A).all((-2, -1))
    if not finite.all():  # LAPACK might never return
        if xp.isnan(A).any():
            raise LinAlgError("linalg.svd cannot decompose a matrix that holds NaN")
        A = xp.where(finite[..., None, None], A, 0)
    try:
        U, S, Vh = (
            xp.linalg.svd(A, full)
            if vectors
            else (xp.empty(0), xp.linalg.svd(A, compute_uv=False), xp.empty(0))
        )
    except xp.linalg.LinAlgError:
        raise LinAlgError("linalg.svd did not converge") from None
    return U, xp.where(finite[..., None], S, xp.nan), Vh


@derivative(_svd, "A")
def _(grad: tuple[Tensor, Tensor, Tensor], result: tuple[Tensor, Tensor, Tensor]) -> Tensor:
    S = result[1]
    count, across, down = S.shape[-1], S.unsqueeze(-2), S.unsqueeze(-1)
    (U, V), (U_grad, V_grad) = ((u[..., :count], vh.mH[..., :count]) for u, _, vh in (result, grad))
    left, right = U.mH @ U_grad, V.mH @ V_grad
    require_free_phase("linalg.svd", left + right)
    turns = divide_by_gaps((left - left.mH) * across + down * (right - right.mH), S)
    core = divide_unless_unused(turns, across + down) + grad[1].diag_embed()
    if U.is_complex():
        core = core + (1j * divide_unless_unused(diagonals(left).imag, S)).diag_embed()
    # The vectors of the longer side can also turn out of the space that they span.
    if V.shape[-2] > count:
        return U @ (core @ V.mH + divide_unless_unused(V_grad - V @ right, across).mH)
    if U.shape[-2] > count:
        return (U @ core + divide_unless_unused(U_grad - U @ left, across)) @ V.mH
    return U @ core @ V.mH


def _refuse_driver(driver: str | None) -> None:
    if driver is not None:
        raise RuntimeError(f"driver={driver!r} chooses among CUDA's methods for an SVD; leave it out")


@composite("linalg", autocast="cpu:float32", unique_name="linalg_svd")
def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`A = U @ diag(S) @ Vh`, with S descending. The vectors that `full_matrices` adds pass no gradient."""
    _refuse_driver(driver)
    return return_types.linalg_svd(*_svd(A, full_matrices, True))


@composite("linalg", autocast="cpu:float32")
def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, descending."""
    _refuse_driver(driver)
    return _svd(A, False, will_differentiate(A))[1]


@named(
    "svd",
    "The older form of `linalg.svd`. It gives V for Vh, and square matrices of zeros if not `compute_uv`.",
    "torch Tensor",
    autocast="cpu:float32",
)
def _(input: Tensor, some: bool = True, compute_uv: bool = True) -> tuple[Tensor, Tensor, Tensor]:
    if compute_uv:
        U, S, Vh = svd(input, not some)
        return return_types.svd(U, S, Vh.mH.clone())
    S = svdvals(input)
    U, V = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return return_types.svd(U, S, V)


def _tolerance(value: float | Tensor, A: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return _full((), value, dtypes.float64, A.device)
    require_kind("a tolerance", value.dtype, "bool int float")
    return value.detach().double()


def _counted(sizes: Tensor, A: Tensor, atol: float | Tensor | None, rtol: float | Tensor | None) -> Tensor:
    """Which singular values are over both tolerances. A positive `atol` turns the default `rtol` off."""
    absolute = _tolerance(0.0 if atol is None else atol, A)
    if rtol is None:
        rtol = (absolute <= 0).double() * (finfo(A.dtype).eps * max(A.shape[-2:]))
    largest = sizes.amax(-1) if sizes.shape[-1] else sizes.sum(-1)
    return sizes > absolute.maximum(_tolerance(rtol, A) * largest).unsqueeze(-1)


@composite("linalg", autocast="cpu:float32")
def matrix_rank(
    input: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """How many singular values exceed both `atol` and `rtol` times the largest. `tol` is `atol` alone."""
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("linalg.matrix_rank takes either tol, or atol and rtol")
        atol, rtol = tol, 0.0
    sizes = eigvalsh(input.detach()).abs() if hermitian else svdvals(input.detach())
    return _counted(sizes, input, atol, rtol).sum(-1)


def _decomposed(A: Tensor, hermitian: bool) -> tuple[Tensor, Tensor, Tensor]:
    """An SVD with no gradient, whose values may have either sign and any order."""
    if not hermitian:
        return svd(A.detach(), False)
    values, vectors = eigh(A.detach())
    return vectors, values, vectors.mH


@primitive(lambda A, known: Spec(known.shape, known.dtype), batching="matrices")
def _as_pseudo_inverse(xp: ArrayModule, A: Array, known: Array) -> Array:
    """Gives `known` the derivative of A's pseudo-inverse, which unlike the SVD's allows equal values."""
    return known


@derivative(_as_pseudo_inverse, "A")
def _(grad: Tensor, A: Tensor, result: Tensor) -> Tensor:
    out_of_range, out_of_domain = grad.mH @ (result @ result.mH), (result.mH @ result) @ grad.mH
    within = result.mH @ (grad @ result.mH)
    return out_of_range - A @ (result @ out_of_range) + out_of_domain - (out_of_domain @ result) @ A - within


def _pseudo_inverse(
    A: Tensor, atol: float | Tensor | None, rtol: float | Tensor | None, hermitian: bool
) -> tuple[Tensor, Tensor]:
    """With the rank."""
    U, S, Vh = _decomposed(A, hermitian)
    counted = _counted(S.abs(), A, atol, rtol)
    known = (Vh.mH * S.reciprocal().where(counted | S.isnan(), 0).unsqueeze(-2)) @ U.mH
    return _as_pseudo_inverse(A, known) if will_differentiate(A) else known, counted.sum(-1)


@composite("linalg")
def pinv(
    input: Tensor,
    rcond: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts. `rcond` is `rtol` alone."""
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("linalg.pinv takes either rcond, or atol and rtol")
    return _pseudo_inverse(input, atol, rtol if rcond is None else rcond, hermitian)[0]


@composite(autocast="cpu:float32")
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv` with a relative tolerance of `rcond`."""
    return pinv(input, rcond)
