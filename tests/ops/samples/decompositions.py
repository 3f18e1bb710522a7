import numpy as np
import scipy.linalg

from penlight.linalg import LinAlgError
from tests.ops.harness import array
from tests.ops.matrices import LAPACK, adjoint, close, definite, each, fixed, lapack, regular
from tests.ops.table import call, data, entry, indices

SHAPES = ((2, 3, 3), (1, 4, 2), (1, 2, 4))
MATRICES = [call(data(*shape)) for shape in SHAPES]
# Vectors have no set phase, so test_linalg.py checks the gradients of ops that return them.
CONSTANTS = [call(data(*shape, grad=False)) for shape in (*SHAPES, (3, 0), (0, 2, 2))]
BAD_MATRICES = [(RuntimeError, call(data(3))), (RuntimeError, call(indices(2, 2, high=5)))]
NOT_FINITE = (LinAlgError, call(np.array([[1, np.inf], [np.nan, 1]])))


def lu_factor(a):
    packed, pivots = each(scipy.linalg.lu_factor, a)
    return packed, pivots + 1


entry(
    "linalg.lu_factor",
    lu_factor,
    *MATRICES,
    dtypes=LAPACK,
    errors=[
        *BAD_MATRICES,
        (RuntimeError, call(np.zeros((2, 2)))),
        (RuntimeError, call(data(2, 2), pivot=False)),
    ],
)
entry("linalg.lu_factor_ex", lambda a: (*lu_factor(a), np.array([0, 0])), MATRICES[0], dtypes=LAPACK)
entry("lu", lu_factor, MATRICES[0], dtypes=LAPACK)
entry("linalg.lu", lambda a: each(scipy.linalg.lu, a), *MATRICES, dtypes=LAPACK, errors=BAD_MATRICES)

PIVOTS = np.array([[2, 3, 3]], "int32")
PERMUTATION = np.eye(3)[None, [2, 0, 1]]
BAD_PIVOTS = (PIVOTS + 1, PIVOTS - 2, PIVOTS[:, :2], PIVOTS.astype("int64"))


def lu_unpack(packed, pivots):
    return PERMUTATION, np.tril(packed, -1) + np.eye(3), np.triu(packed)


def lu_solve(packed, pivots, b, left=True, **options):
    p, lower, upper = lu_unpack(packed, pivots)
    inverse = np.linalg.inv(p @ lower @ upper)
    inverse = adjoint(inverse) if options.get("adjoint") else inverse
    return inverse @ b if left else b @ inverse


entry(
    "lu_unpack",
    lu_unpack,
    call(data(1, 3, 3), PIVOTS),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(1, 3, 3), pivots)) for pivots in BAD_PIVOTS],
)
entry(
    "linalg.lu_solve",
    lu_solve,
    call(regular(1, 3, 3), PIVOTS, data(2, 3, 2)),
    call(regular(1, 3, 3), PIVOTS, data(3, 2), adjoint=True),
    call(regular(1, 3, 3), PIVOTS, data(2, 3), left=False),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(1, 3, 3), pivots, data(3, 1))) for pivots in BAD_PIVOTS],
)
entry(
    "lu_solve",
    lambda b, *factors: lu_solve(*factors, b),
    call(data(3, 2), regular(1, 3, 3), PIVOTS),
    dtypes=LAPACK,
)


def qr(a, mode="reduced"):
    q, r = each(lambda matrix: scipy.linalg.qr(matrix, mode="full" if mode == "complete" else "economic"), a)
    return np.empty(0) if mode == "r" else q, r


entry(
    "linalg.qr",
    qr,
    *MATRICES,
    call(data(4, 2, grad=False), "complete"),
    call(data(4, 2, grad=False), "r"),
    call(data(3, 0)),
    dtypes=LAPACK,
    errors=[*BAD_MATRICES, (RuntimeError, call(data(2, 2), "full"))],
)
entry(
    "qr",
    lambda a, some=True: qr(a, "reduced" if some else "complete"),
    MATRICES[1],
    call(data(4, 2, grad=False), False),
    dtypes=LAPACK,
)
entry("geqrf", lambda a: each(lambda m: lapack("geqrf", m)(m)[:2], a), *CONSTANTS[:3], dtypes=LAPACK)


def reflections(packed, tau):
    product = np.eye(packed.shape[-2])
    vectors = np.tril(packed, -1) + np.eye(*packed.shape[-2:])
    for at in range(tau.shape[-1]):
        v = vectors[..., at, None]
        product = product - tau[..., at, None, None] * product @ v @ adjoint(v)
    return product


def ormqr(packed, tau, other, left=True, transpose=False):
    q = adjoint(reflections(packed, tau)) if transpose else reflections(packed, tau)
    return q @ other if left else other @ q


for name in ("linalg.householder_product", "orgqr"):
    entry(
        name,
        lambda packed, tau: reflections(packed, tau)[..., : packed.shape[-1]],
        call(data(2, 4, 3), data(2, 2)),
        dtypes=LAPACK,
        errors=[(RuntimeError, call(data(2, 3), data(2))), (RuntimeError, call(data(3, 2), data(3)))],
    )
entry(
    "ormqr",
    ormqr,
    call(data(4, 3), data(3), data(4, 2), True, True),
    call(data(2, 3, 4), data(2, 2), data(2, 5, 3), False),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(4, 3), data(3), data(3, 2)))],
)


def check_orthonormal(columns):
    close(adjoint(columns) @ columns, np.eye(columns.shape[-1]))


def check_svd(result, a, full_matrices=True):
    (u, s, vh), (rows, columns) = map(array, result), a.shape[-2:]
    count = min(rows, columns)
    assert (u.shape[-1], vh.shape[-2]) == ((rows, columns) if full_matrices else (count, count))
    assert (np.diff(s) <= 0).all() and (s >= 0).all()
    close((u[..., :count] * s[..., None, :]) @ vh[..., :count, :], a)
    check_orthonormal(u)
    check_orthonormal(adjoint(vh))


entry(
    "linalg.svd",
    check_svd,
    *CONSTANTS,
    call(data(4, 2, grad=False), False),
    dtypes=LAPACK,
    random=True,
    errors=[*BAD_MATRICES, NOT_FINITE, (RuntimeError, call(data(2, 2), driver="gesvd"))],
)
entry(
    "svd",
    lambda result, a, some=True: check_svd((*result[:2], adjoint(result[2])), a, not some),
    *CONSTANTS[:3],
    call(data(4, 2, grad=False), False),
    dtypes=LAPACK,
    random=True,
)
entry(
    "linalg.svdvals", lambda a: each(scipy.linalg.svdvals, a), *MATRICES, dtypes=LAPACK, errors=[NOT_FINITE]
)


def check_low_rank(result, a, q, center=False):
    check_svd((*result[:2], adjoint(result[2])), a - center * a.mean(-2, keepdims=True), False)


RANK_THREE = [call(data(2, 6, 3, grad=False), 3), call(data(3, 5, grad=False), 3)]
entry("svd_lowrank", check_low_rank, *RANK_THREE, dtypes=LAPACK, random=True)
entry(
    "pca_lowrank",
    lambda result, a, q: check_low_rank(result, a, q, True),
    RANK_THREE[0],
    dtypes=LAPACK,
    random=True,
    errors=[(ValueError, call(data(3, 2), 3))],
)


def hermitian(a, UPLO="L"):
    half = np.tril(a if UPLO == "L" else adjoint(a), -1)
    return half + adjoint(half) + a.real * np.eye(a.shape[-1])


def check_eigh(result, a, UPLO="L"):
    values, vectors = map(array, result)
    assert (np.diff(values) >= 0).all()
    close(hermitian(a, UPLO) @ vectors, vectors * values[..., None, :])
    check_orthonormal(vectors)


def check_eig(result, a):
    values, vectors = map(array, result)
    close(a @ vectors, vectors * values[..., None, :])
    close(np.linalg.norm(vectors, axis=-2), 1)


def check_eigvals(values, a):
    for power in range(1, a.shape[-1] + 1):
        close((values**power).sum(-1) / 10, np.linalg.trace(np.linalg.matrix_power(a, power)) / 10)


TRIANGLES = (CONSTANTS[0], call(data(4, 4, grad=False), "U"))
BAD_SQUARES = [*BAD_MATRICES, (RuntimeError, call(data(2, 3)))]
entry(
    "linalg.eigh",
    check_eigh,
    *TRIANGLES,
    CONSTANTS[-1],
    dtypes=LAPACK,
    random=True,
    errors=[*BAD_SQUARES, (RuntimeError, call(data(2, 2), "X"))],
)
entry(
    "linalg.eigvalsh",
    lambda a, UPLO="L": each(scipy.linalg.eigvalsh, hermitian(a, UPLO)),
    *TRIANGLES,
    dtypes=LAPACK,
)
entry(
    "linalg.eig",
    check_eig,
    CONSTANTS[0],
    CONSTANTS[-1],
    dtypes=LAPACK,
    random=True,
    errors=[*BAD_SQUARES, NOT_FINITE],
)
entry("linalg.eigvals", check_eigvals, MATRICES[0], dtypes=LAPACK, random=True)

DEFICIENT = fixed(1, 4, 2) @ fixed(2, 3)
GRADED = np.diag([4.0, -2, 0.5, 0])[None]
entry(
    "linalg.matrix_rank",
    lambda a, tol=0, hermitian=False, atol=0, rtol=1e-6: (
        np.linalg.svdvals(a)
        > np.maximum(np.maximum(tol, atol), rtol * np.linalg.norm(a, 2, (-2, -1)))[..., None]
    ).sum(-1),
    *MATRICES,
    call(DEFICIENT),
    call(GRADED, 1.0, True),
    call(GRADED, atol=np.array([0.1, 3]), rtol=0.2),
    dtypes=LAPACK,
    errors=[*BAD_MATRICES, (TypeError, call(data(2, 2), 0.1, atol=0.1))],
)
entry(
    "linalg.pinv",
    lambda a, hermitian=False, **tolerances: each(lambda m: scipy.linalg.pinv(m, **tolerances), a),
    *MATRICES,
    call(DEFICIENT),
    call(GRADED, atol=1.0, hermitian=True),
    call(GRADED, rtol=0.6),
    call(definite(1, 3, 3), hermitian=True),
    call(data(0, 3)),
    dtypes=LAPACK,
    errors=BAD_MATRICES,
)
entry("pinverse", np.linalg.pinv, MATRICES[1], call(GRADED, 0.2), dtypes=LAPACK)


def lstsq(a, b, rcond=None, driver="gelsy"):
    vectors = b.ndim < a.ndim
    x, residuals, rank, values = each(
        lambda m, n: np.linalg.lstsq(m, n, rcond), a, b[..., None] if vectors else b
    )
    return (
        x[..., 0] if vectors else x,
        residuals if residuals.size and driver != "gelsy" else np.empty(0),
        np.empty(0, int) if driver == "gels" else rank,
        values if driver in ("gelsd", "gelss") else np.empty(0),
    )


entry(
    "linalg.lstsq",
    lstsq,
    call(data(2, 4, 2), data(1, 4, 3)),
    call(data(1, 4, 2), data(1, 4), driver="gels"),
    call(data(1, 2, 4), data(1, 2, 3), driver="gels"),
    call(data(1, 4, 2, grad=False), data(1, 4, 2), driver="gelsd"),
    call(GRADED, fixed(1, 4, 2), 0.2, driver="gelss"),
    dtypes=LAPACK,
    errors=[
        (RuntimeError, call(data(4, 2), data(3, 2))),
        (RuntimeError, call(data(4, 2), data(4, 2), driver="qr")),
        (LinAlgError, call(GRADED, GRADED, driver="gels")),
    ],
)
