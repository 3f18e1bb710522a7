import numpy as np

from tests.ops.table import ALL, call, data, entry

entry(
    "tensordot",
    lambda a, b, dims=2: np.tensordot(a, b, dims),
    call(data(2, 3, 4), data(3, 4, 5)),
    call(data(2, 3), data(4), 0),
    call(data(), data(), 0),
    call(data(2, 3, 4), data(4, 5, 2), ([0, -1], [2, 0])),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(data(2, 3), data(3, 2))),
        (RuntimeError, call(data(3), data(3), 2)),
        (RuntimeError, call(data(3, 3), data(3, 3), ([0], [0, 1]))),
        (IndexError, call(data(3), data(3), ([1], [0]))),
    ],
)
entry(
    "inner",
    np.inner,
    call(data(5), data(5)),
    call(data(2, 3, 5), data(4, 2, 5)),
    call(data(), data(2, 3)),
    dtypes=ALL,
    errors=[(RuntimeError, call(data(2, 1), data(2, 3)))],
)
entry(
    "outer",
    np.outer,
    call(data(3), data(5)),
    dtypes=(*ALL, "bool"),
    errors=[(RuntimeError, call(data(2, 2), data(2)))],
)
entry(
    "addr",
    lambda addend, a, b, beta=1, alpha=1: beta * addend + alpha * np.outer(a, b),
    call(data(3, 5), data(3), data(5), beta=2, alpha=-3),
    call(data(5), data(3), data(5), beta=0),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(data(2, 3, 5), data(3), data(5))),
        (RuntimeError, call(data(5), data(3), data(5), alpha=1j)),
    ],
)
entry(
    "kron",
    np.kron,
    call(data(2, 3), data(4, 2)),
    call(data(3), data(2, 1, 2)),
    call(data(), data()),
    dtypes=ALL,
)
entry(
    "bilinear",
    lambda a, b, weight, bias=0: np.einsum("...i,nij,...j->...n", a, weight, b) + bias,
    call(data(2, 5, 3), data(2, 5, 4), data(6, 3, 4), data(6)),
    call(data(3), data(4), data(2, 3, 4)),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(data(1, 3), data(5, 4), data(6, 3, 4))),
        (RuntimeError, call(data(3), data(4), data(6, 3, 4), data(1))),
    ],
)
entry(
    "einsum",
    np.einsum,
    call("ij,jk", data(3, 4), data(4, 5)),
    call("ij,jk->ki", data(3, 4), data(4, 5)),
    call("bhqd, bhkd -> bqhk", data(2, 3, 4, 5), data(2, 3, 6, 5)),
    call("...ij,...j->...i", data(2, 1, 3, 4), data(5, 4)),
    call("iij,jkk->ik", data(3, 3, 2), data(2, 4, 4)),
    call("ab,cd->ca", data(2, 3), data(4, 5)),
    call("ij,ij->", data(3, 1), data(3, 4)),
    call("ab,cd,bc,d->a", data(2, 3), data(4, 5), data(3, 4), data(5)),
    call("aB", data(2, 3)),
    call("iii", data(3, 3, 3)),
    call(",i->i", data(), data(3)),
    call("ij,jk", data(3, 0), data(0, 2)),
    call(data(3, 4), [0, 30], data(2, 4), [..., 30], [0, ...]),
    dtypes=ALL,
    view=None,
    tolerance=2,
    errors=[
        (RuntimeError, call("i,i", data(2), data(3))),
        (RuntimeError, call("ii", data(2, 1))),
        (RuntimeError, call("i1", data(2, 2))),
        (RuntimeError, call("i->j", data(2))),
        (RuntimeError, call("i->ii", data(2))),
        (RuntimeError, call("i,j", data(2))),
        (RuntimeError, call("i", data(2, 2))),
        (TypeError, call("i", 3)),
        (ValueError, call("i")),
        (ValueError, call(data(2), [52])),
    ],
)
