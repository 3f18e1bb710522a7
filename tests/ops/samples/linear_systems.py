import numpy as np
import scipy.linalg

from penlight.linalg import LinAlgError
from tests.ops.matrices import LAPACK, adjoint, definite, each, lapack, regular
from tests.ops.table import call, data, entry, indices

# A lone square matrix would be singular in the test of expanded operands, so most samples are batches.
SINGULAR = np.array([[1, 2], [2, 4]], "float32")
BAD_SQUARES = [
    (RuntimeError, call(data(2, 3))),
    (RuntimeError, call(data(3))),
    (RuntimeError, call(indices(2, 2, high=5))),
]
BAD_SYSTEMS = [
    (RuntimeError, call(regular(3, 3), data(2, 2))),
    (RuntimeError, call(regular(2, 3, 3), data(4, 3, 2))),
    (RuntimeError, call(regular(3, 3), np.ones((3, 2)))),
]


def with_info(oracle):
    return lambda a, *more, **options: (oracle(a, *more, **options), np.zeros(a.shape[:-2], "int32"))


def solve(a, b, left=True):
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return solve(a, b[..., None])[..., 0]
    return np.linalg.inv(a) @ b if left else b @ np.linalg.inv(a)


SYSTEMS = (
    call(regular(2, 3, 3), data(3, 2)),
    call(regular(1, 3, 3), data(2, 4, 3), left=False),
    call(regular(2, 3, 3), data(2, 3)),
    call(regular(2, 3, 3), data(3)),
    call(regular(1, 0, 0), data(0, 2)),
    call(regular(1, 2, 2), data(2, 0)),
)
entry(
    "linalg.solve",
    solve,
    *SYSTEMS,
    dtypes=LAPACK,
    errors=[
        *BAD_SYSTEMS,
        (LinAlgError, call(SINGULAR, data(2))),
        (RuntimeError, call(SINGULAR, data(2), left=False)),
    ],
)
entry("linalg.solve_ex", with_info(solve), SYSTEMS[0], dtypes=LAPACK)

SQUARES = (call(regular(2, 3, 3)), call(regular(0, 2, 2)), call(regular(2, 0, 0)))
entry(
    "linalg.inv", np.linalg.inv, *SQUARES, dtypes=LAPACK, errors=[*BAD_SQUARES, (LinAlgError, call(SINGULAR))]
)
entry(
    "linalg.inv_ex",
    with_info(np.linalg.inv),
    SQUARES[0],
    dtypes=LAPACK,
    errors=[(LinAlgError, call(SINGULAR, check_errors=True))],
)
entry("inverse", np.linalg.inv, SQUARES[0], dtypes=LAPACK)


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    return solve(np.where(np.eye(a.shape[-1]), 1, a) if unitriangular else a, b, left)


entry(
    "linalg.solve_triangular",
    solve_triangular,
    call(regular(2, 3, 3), data(3, 2), upper=True),
    call(regular(1, 3, 3), data(2, 3, 2), upper=False, unitriangular=True),
    call(regular(1, 3, 3), data(2, 3), upper=False, left=False),
    call(regular(1, 0, 0), data(0, 3), upper=True),
    dtypes=LAPACK,
    errors=[(error, call(*sample.args, upper=True)) for error, sample in BAD_SYSTEMS[:2]],
)
entry(
    "triangular_solve",
    lambda b, a, upper=True, transpose=False: (
        solve_triangular(a.mT if transpose else a, b, upper != transpose),
        np.broadcast_to(a, (2, 3, 3)),
    ),
    call(data(2, 3, 2), regular(1, 3, 3)),
    call(data(3, 2), regular(2, 3, 3), False, True),
    dtypes=LAPACK,
)
entry(
    "linalg.tensorinv",
    np.linalg.tensorinv,
    call(data(1, 4, 2, 2)),
    call(data(1, 2, 2, 4), 3),
    dtypes=LAPACK,
    tolerance=10,
    errors=[(RuntimeError, call(data(2, 3, 5))), (RuntimeError, call(data(1, 1), 0))],
)
entry(
    "linalg.tensorsolve",
    np.linalg.tensorsolve,
    call(data(1, 4, 2, 2), data(1, 4)),
    call(data(1, 2, 4, 2), data(4), (0, 3, 1)),
    dtypes=LAPACK,
    tolerance=10,
    errors=[(RuntimeError, call(data(2, 3, 5), data(2, 3)))],
)

DETERMINANTS = (call(data(2, 3, 3)), call(regular(1, 1)), call(data(2, 0, 0)))
for place in ("linalg.", ""):
    samples = DETERMINANTS if place else DETERMINANTS[:1]
    entry(f"{place}det", lambda a: np.linalg.eigvals(a).prod(-1), *samples, dtypes=LAPACK, errors=BAD_SQUARES)
    entry(
        f"{place}slogdet",
        lambda a: (np.sign(np.linalg.det(a)), np.log(abs(np.linalg.det(a)))),
        *samples,
        dtypes=LAPACK,
        errors=BAD_SQUARES,
    )
entry("logdet", lambda a: np.log(np.linalg.det(a)), SQUARES[0], call(-np.eye(3)), dtypes=LAPACK)


def cholesky(a, upper=False):
    return each(lambda matrix: scipy.linalg.cholesky(matrix, not upper), a)


DEFINITE = (call(definite(2, 4, 4)), call(definite(1, 3, 3), upper=True), call(definite(1, 0, 0)))
entry("cholesky", cholesky, *DEFINITE, dtypes=LAPACK, errors=[*BAD_SQUARES, (LinAlgError, call(SINGULAR))])
entry("linalg.cholesky_ex", with_info(cholesky), *DEFINITE, dtypes=LAPACK)


def from_factor(factor, upper):
    return adjoint(factor) @ factor if upper else factor @ adjoint(factor)


FACTOR = np.tril(np.arange(1.0, 10).reshape(1, 3, 3))
entry(
    "cholesky_solve",
    lambda b, factor, upper=False: solve(from_factor(factor, upper), b),
    call(data(2, 3, 2), FACTOR),
    call(data(3, 2), FACTOR.mT, True),
    dtypes=("float64",),
    errors=[(RuntimeError, call(data(3), regular(3, 3)))],
)
entry(
    "cholesky_inverse",
    lambda factor, upper=False: np.linalg.inv(from_factor(factor, upper)),
    call(FACTOR),
    call(FACTOR.mT * 1j, True),
    dtypes=("float64",),
    errors=[*BAD_SQUARES, (LinAlgError, call(np.zeros((2, 2))))],
)


def ldl_factor(a, hermitian=False):
    def factor(matrix):
        name = "hetrf" if hermitian and np.iscomplexobj(a) else "sytrf"
        packed, pivots, info = lapack(name, matrix)(matrix, lower=True)
        return np.tril(packed), pivots, info

    return each(factor, a)


INDEFINITE = (call(data(4, 6, 6, grad=False)), call(data(4, 5, 5, grad=False), hermitian=True))
entry("linalg.ldl_factor_ex", ldl_factor, *INDEFINITE, dtypes=LAPACK, errors=BAD_SQUARES)
entry(
    "linalg.ldl_factor",
    lambda a: ldl_factor(a)[:2],
    INDEFINITE[0],
    dtypes=LAPACK,
    errors=[(RuntimeError, call(SINGULAR))],
)
SYMMETRIC = np.array([[[0.1, 3, 5, 1], [3, 0, 1, 7], [5, 1, 0.2, 2], [1, 7, 2, 1]]])
PACKED, PIVOTS, _ = ldl_factor(SYMMETRIC)
entry(
    "linalg.ldl_solve",
    lambda packed, pivots, b: solve(SYMMETRIC, b),
    call(PACKED, PIVOTS, data(2, 4, 3, grad=False)),
    dtypes=("float64",),
    errors=[
        (RuntimeError, call(PACKED, np.array([pivots], "int32"), np.ones((4, 1))))
        for pivots in ([1, 2, 3, 5], [0, 2, 3, 4], [1, 2, 3, -4], [1, 2, 3])
    ],
)
