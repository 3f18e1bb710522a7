"""A few eigenpairs of a large symmetric matrix, by products alone (Knyazev, 2001)."""

from __future__ import annotations

import itertools
from typing import Any

import penlight
from penlight._core.tensor import Tensor
from penlight.sparse._tensors import is_tracked

_DEPENDENT = 1e-12  # a direction that has less than this share of a basis's squared length is dropped


def _times(matrix: Tensor | None, vectors: Tensor) -> Tensor:
    return vectors if matrix is None else matrix @ vectors


def _orthonormal(vectors: Tensor, metric: Tensor | None, against: Tensor) -> Tensor:
    """A basis for what `vectors` add to the orthonormal `against`. A second pass mends the rounding."""
    for _ in range(2):
        vectors = vectors / vectors.norm(dim=0).clamp(min=1e-300)
        before = (vectors * _times(metric, vectors)).sum(0)
        if not len(before):
            break
        vectors = vectors - against @ (against.mT @ _times(metric, vectors))
        squares, turn = penlight.linalg.eigh(vectors.mT @ _times(metric, vectors))
        floor = _DEPENDENT * before.abs().max()
        if squares[0] < -floor:
            raise RuntimeError("lobpcg: B must be positive definite")
        vectors = vectors @ (turn[:, squares > floor] * squares[squares > floor].rsqrt())
    return vectors


def _outermost(ascending: Tensor, count: int, largest: bool) -> Tensor:
    return (ascending.flip(-1) if largest else ascending)[..., :count]


def _solve(
    a: Any, b: Any, start: Any, guide: Any, k: int, steps: int, tol: float, largest: bool
) -> tuple[Tensor, Tensor]:
    count = start.shape[1]
    size_a, size_b = (_times(each, start).norm() / start.norm() for each in (a, b))
    if not (size_a + size_b).isfinite():
        raise penlight.linalg.LinAlgError("lobpcg needs finite matrices, and an X that is not zero")
    basis = _orthonormal(start, b, start[:, :0])
    if basis.shape[1] < count:
        raise ValueError("lobpcg: the columns of X must be independent")
    for step in itertools.count(1):
        images = a @ basis
        values, turn = penlight.linalg.eigh(basis.mT @ images)
        values, turn = (_outermost(each, count, largest) for each in (values, turn))
        vectors = basis @ turn
        residuals = images @ turn - _times(b, vectors) * values
        bounds = tol * vectors.norm(dim=0) * (size_a + values.abs() * size_b)
        if step == steps or (residuals.norm(dim=0) <= bounds)[:k].all():
            break
        search = penlight.cat((_times(guide, residuals), basis[:, count:] @ turn[count:]), 1)
        search = _orthonormal(search, b, vectors)
        if not search.shape[1]:
            break
        basis = penlight.cat((vectors, search), 1)
    return values[:k], vectors[:, :k]


def lobpcg(
    A: Tensor,
    k: int | None = None,
    B: Tensor | None = None,
    X: Tensor | None = None,
    n: int | None = None,
    iK: Tensor | None = None,
    niter: int | None = None,
    tol: float | None = None,
    largest: bool | None = None,
    method: str | None = None,
    tracker: None = None,
    ortho_iparams: dict[str, int] | None = None,
    ortho_fparams: dict[str, float] | None = None,
    ortho_bparams: dict[str, bool] | None = None,
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest solutions of `A @ v = e * B @ v`, for dense or sparse matrices.

    It iterates on `n` vectors from `X` on, with the preconditioner `iK`, at most `niter` times (1000; -1 for
    no limit). Both of PyTorch's `method`s run the one algorithm, in float64. An `A` that needs gradients goes
    to `linalg.eigh` instead.
    """
    if tracker is not None or ortho_iparams or ortho_fparams or ortho_bparams:
        raise NotImplementedError("lobpcg has no tracker or ortho options")
    if is_tracked(A, B) and (B is not None or A.layout is not penlight.strided):
        raise ValueError("lobpcg has gradients only for a dense A with no B; detach() the matrices")
    if method not in (None, "basic", "ortho"):
        raise ValueError(f"lobpcg: method is 'basic' or 'ortho', not {method!r}")
    if not A.is_floating_point():
        raise NotImplementedError(f"lobpcg takes a matrix of real floats, not of {A.dtype}")
    if A.ndim < 2 or A.shape[-1] != A.shape[-2] or (B is not None and B.shape != A.shape):
        raise AssertionError(f"lobpcg needs a square A, and a B of its shape, but A is {tuple(A.shape)}")
    size, batch = A.shape[-1], A.shape[:-2]
    k = (1 if X is None else X.shape[-1]) if k is None else k
    n = X.shape[-1] if X is not None else k if n is None else n
    if not 1 <= k <= n <= size // 3:
        raise ValueError(f"lobpcg needs 1 <= k <= n <= a third of the {size} rows, but got {k=} and {n=}")
    X = penlight.randn(*batch, size, n, dtype=A.dtype, device=A.device) if X is None else X
    if is_tracked(A):  # the vectors' derivative needs all the other eigenpairs anyway
        values, vectors = penlight.linalg.eigh((A + A.mT) / 2)
        return _outermost(values, k, largest is not False), _outermost(vectors, k, largest is not False)
    tol = penlight.finfo(A.dtype).eps ** 0.5 if tol is None else tol
    options = k, 1000 if niter is None else niter or 1, tol, largest is not False
    values, vectors = X.new_empty((*batch, k), dtype=A.dtype), X.new_empty((*batch, size, k), dtype=A.dtype)
    for at in itertools.product(*map(range, batch)):
        a, b, start, guide = [
            None if each is None else (each[at] if each.ndim > 2 else each).detach().double()
            for each in (A, B, X, iK)
        ]
        values[at], vectors[at] = _solve(a, b, start, guide, *options)
    return values, vectors
