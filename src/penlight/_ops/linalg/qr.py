"""The QR factorisation, and products of Householder reflections."""

from __future__ import annotations

from penlight._core import return_types
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, named, primitive
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.linalg.common import diagonals, identity_like, require_matrices, require_shape
from penlight._ops.linalg.linear_systems import solve_triangular
from penlight._ops.linalg.products import require_one_dtype
from penlight._ops.shape.joins import cat

_BLOCK = 96


def _qr_rule(A: Tensor, mode: str) -> tuple[Spec, Spec]:
    require_matrices("linalg.qr", A)
    if mode not in ("reduced", "complete", "r"):
        error = RuntimeError if isinstance(mode, str) else TypeError
        raise error(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', but got {mode!r}")
    *batch, rows, columns = A.shape
    inner = rows if mode == "complete" else min(rows, columns)
    return Spec((0,) if mode == "r" else (*batch, rows, inner), A.dtype), Spec(
        (*batch, inner, columns), A.dtype
    )


@primitive(_qr_rule, needs="blas", batching="matrices")
def _qr(xp: ArrayModule, A: Array, mode: str) -> tuple[Array, Array]:
    return (xp.empty(0), xp.linalg.qr(A, mode)) if mode == "r" else xp.linalg.qr(A, mode)


@derivative(_qr, "A")
def _(grad: tuple[Tensor, Tensor], result: tuple[Tensor, Tensor], mode: str) -> Tensor:
    (Q, R), (Q_grad, R_grad) = result, grad
    inner = R.shape[-2]
    if mode == "r" or inner > R.shape[-1]:
        raise RuntimeError(f"linalg.qr has no derivative with mode={mode!r} for this shape; use 'reduced'")
    # A wide matrix's further columns of R are `Q.mH` times its own.
    square, further_grad = R[..., :inner], R_grad[..., inner:]
    Q_grad = Q_grad + Q @ (R[..., inner:] @ further_grad.mH)
    mixed = square @ R_grad[..., :inner].mH - Q_grad.mH @ Q
    hermitian = mixed.tril(-1) + mixed.tril(-1).mH + diagonals(mixed).real.diag_embed()
    leading = solve_triangular(square.mH, Q_grad + Q @ hermitian, upper=False, left=False)
    return cat([leading, Q @ further_grad], -1)


@composite("linalg", autocast="cpu:float32", unique_name="linalg_qr")
def qr(A: Tensor, mode: str = "reduced") -> tuple[Tensor, Tensor]:
    """Q with orthonormal columns and an upper triangular R. Q is square for `"complete"`, empty for `"r"`."""
    return return_types.linalg_qr(*_qr(A, mode))


@named(
    "qr",
    "The older form of `linalg.qr`, which is complete unless `some`.",
    "torch Tensor",
    autocast="cpu:float32",
)
def _(input: Tensor, some: bool = True) -> tuple[Tensor, Tensor]:
    return return_types.qr(*_qr(input, "reduced" if some else "complete"))


@primitive(
    lambda A: (Spec(A.shape, A.dtype), Spec((*A.shape[:-2], min(A.shape[-2:])), A.dtype)),
    needs="blas host",
    batching="matrices",
)
def _geqrf(xp: ArrayModule, A: Array) -> tuple[Array, Array]:
    packed, tau = xp.linalg.qr(A, "raw")
    return packed.mT, tau


@composite(autocast="cpu:float32")
def geqrf(input: Tensor) -> tuple[Tensor, Tensor]:
    """R, with the reflections that make up Q below its diagonal, and their scales."""
    require_matrices("geqrf", input)
    return return_types.geqrf(*_geqrf(input))


def _require_reflections(name: str, packed: Tensor, tau: Tensor) -> None:
    require_matrices(name, packed)
    require_one_dtype(name, packed, tau)
    if tau.ndim == 0 or tau.shape[:-1] != packed.shape[:-2] or tau.shape[-1] > min(packed.shape[-2:]):
        raise RuntimeError(
            f"{name}: reflections of shape {tuple(packed.shape)} need the same batch of at most "
            f"{min(packed.shape[-2:])} scales, but tau has shape {tuple(tau.shape)}"
        )


def _reflect_at_once(packed: Tensor, tau: Tensor, other: Tensor, adjoint: bool) -> Tensor:
    """`Q @ other` or `Q.mH @ other`, with all the reflections at once: `Q = I - V @ T @ V.mH`."""
    count = tau.shape[-1]
    V = packed[..., :count].tril(-1) + identity_like(packed, count)
    T = solve_triangular(tau.unsqueeze(-1) * (V.mH @ V), tau.diag_embed(), upper=True, unitriangular=True)
    return other - V @ ((T.mH if adjoint else T) @ (V.mH @ other))


def _reflect(packed: Tensor, tau: Tensor, other: Tensor, adjoint: bool) -> Tensor:
    """The same by blocks of reflections, each of which leaves the rows above it alone."""
    starts = range(0, max(tau.shape[-1], 1), _BLOCK)
    for at in starts if adjoint else reversed(starts):
        lower = _reflect_at_once(
            packed[..., at:, at:], tau[..., at : at + _BLOCK], other[..., at:, :], adjoint
        )
        other = cat([other[..., :at, :], lower], -2) if at else lower
    return other


@composite("linalg", autocast="cpu:float32")
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The first columns of the product of the reflections `I - tau[i] * v @ v.mH`, as `geqrf` packs them."""
    _require_reflections("linalg.householder_product", input, tau)
    if input.shape[-2] < input.shape[-1]:
        raise RuntimeError(
            f"linalg.householder_product needs a tall or square matrix, but the shape is {tuple(input.shape)}"
        )
    return _reflect(input, tau, identity_like(input, input.shape[-1]), False)


@composite(autocast="cpu:float32")
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return householder_product(input, input2)


@composite(autocast="cpu:float32")
def ormqr(
    input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ input3`, or `input3 @ Q` if not `left`, for the Q that `geqrf` packed; `Q.mH` if `transpose`."""
    _require_reflections("ormqr", input, input2)
    require_shape("ormqr", input3)
    require_one_dtype("ormqr", input, input3)
    if input3.shape[:-2] != input.shape[:-2] or input3.shape[-2 if left else -1] != input.shape[-2]:
        raise RuntimeError(
            f"ormqr: reflections of shape {tuple(input.shape)} cannot multiply shape {tuple(input3.shape)} "
            f"from the {'left' if left else 'right'}"
        )
    if left:
        return _reflect(input, input2, input3, transpose)
    return _reflect(input, input2, input3.mH, not transpose).mH.clone()
