from functools import reduce

import numpy as np
import scipy.linalg

from tests.ops.matrices import LAPACK, regular
from tests.ops.table import ALL, INEXACT, call, data, entry, indices

ORDERS = ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)


def norm(x, ord=None, dim=None, keepdim=False):
    return np.linalg.norm(x, ord, dim, keepdim)


entry(
    "linalg.matrix_norm",
    lambda x, ord="fro", dim=(-2, -1), keepdim=False: norm(x, ord, dim, keepdim),
    *(call(data(1, 3, 4), order) for order in ORDERS),
    call(data(1, 3, 2, 4), 1, (3, 1), True),
    call(data(3, 0), np.inf),
    dtypes=LAPACK,
    errors=[
        (RuntimeError, call(data(3))),
        (RuntimeError, call(data(3, 3), 3)),
        (RuntimeError, call(data(3, 3), 1, (0, 0))),
        (IndexError, call(data(3, 0), -1)),
    ],
)
entry(
    "linalg.norm",
    norm,
    call(data(2, 3, 4)),
    call(data(3, 4), 1),
    call(data(5), 3),
    call(data(3, 4), np.inf, 0, True),
    call(data(2, 3, 4), "nuc", (0, 2)),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(2, 3, 4), 2)), (RuntimeError, call(data(3), "fro"))],
)
entry(
    "linalg.cond",
    np.linalg.cond,
    call(data(1, 4, 2)),
    *(call(regular(1, 3, 3), order) for order in (-2, "nuc", 1)),
    call(np.ones((2, 2)), "fro"),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(2, 3), 1)), (RuntimeError, call(data(2, 2), 3))],
)
entry(
    "matrix_power",
    np.linalg.matrix_power,
    *(call(regular(2, 3, 3), n) for n in (0, 1, 5, -2)),
    call(indices(2, 2, high=4), 6),
    dtypes=LAPACK,
    errors=[(RuntimeError, call(data(2, 3), 2)), (RuntimeError, call(indices(2, 2, high=4), -1))],
)
entry(
    "matrix_exp",
    scipy.linalg.expm,
    call(data(2, 3, 3)),
    call(data(2, 2, low=-0.01, high=0.01)),
    call(data(2, 1, 1)),
    dtypes=INEXACT,
    errors=[(RuntimeError, call(data(2, 3))), (RuntimeError, call(indices(2, 2, high=4)))],
)
entry(
    "linalg.multi_dot",
    lambda tensors: reduce(np.matmul, tensors),
    call([data(2, 5), data(5, 1), data(1, 4), data(4, 3)]),
    call([data(3), data(3, 2), data(2)]),
    dtypes=(*LAPACK, "int64"),
    errors=[(RuntimeError, call(tensors)) for tensors in ([data(2, 2)], [data(2)] * 3, [data(2, 3)] * 2)],
)
entry(
    "chain_matmul",
    lambda *matrices: reduce(np.matmul, matrices),
    call(data(2, 3)),
    call(data(2, 3), data(3, 4), data(4, 2)),
    errors=[(RuntimeError, call(data(2), data(2, 2)))],
)
entry(
    "linalg.vecdot",
    lambda x, y, dim=-1: np.vecdot(x, y, axis=dim),
    call(data(2, 4), data(4)),
    call(data(3, 2), data(3, 2), dim=0),
    dtypes=INEXACT,
    errors=[(RuntimeError, call(data(2), np.ones(2)))],
)
entry(
    "linalg.cross",
    lambda a, b, dim=-1: np.cross(a, b, axis=dim),
    call(data(3, 3), data(1, 3)),
    call(data(3, 2), data(3, 2), dim=0),
    dtypes=ALL,
    errors=[(RuntimeError, call(data(3), data(2, 3))), (RuntimeError, call(data(2), data(2)))],
)
entry(
    "cross",
    lambda a, b, dim=1: np.cross(a, b, axis=dim),
    call(data(2, 3, 3), data(2, 3, 3)),
    call(data(3, 3), data(3, 3), -1),
    errors=[(RuntimeError, call(data(2, 2), data(2, 2)))],
)
entry(
    "linalg.vander",
    lambda x, N=None: x[..., None] ** np.arange(N or x.shape[-1]),
    call(data(2, 3)),
    call(data(3), N=4),
    dtypes=ALL,
    errors=[(RuntimeError, call(data(3), N=1))],
)
entry(
    "vander",
    np.vander,
    call(data(3)),
    call(data(3), 2, True),
    call(data(3), 0),
    errors=[(RuntimeError, call(data(2, 2)))],
)
entry("linalg.diagonal", np.linalg.diagonal, call(data(2, 3, 4)), call(data(3, 4), offset=2), view=True)
