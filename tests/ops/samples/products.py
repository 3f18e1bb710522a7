import numpy as np

from tests.ops.table import ALL, call, data, entry, mask

DTYPES = (*ALL, "float16")
DOUBLES = np.ones((3, 4))


def refused(*calls):
    return [(RuntimeError, sample) for sample in calls]


def added(product):
    return lambda addend, a, b, beta=1, alpha=1: beta * addend + alpha * product(a, b)


entry(
    "matmul",
    np.matmul,
    call(data(5), data(5)),
    call(data(40), data(40, 19)),
    call(data(19, 40), data(40)),
    call(data(7, 5), data(5, 18)),
    call(data(2, 3, 5), data(5)),
    call(data(5), data(2, 5, 3)),
    call(data(2, 3, 4, 5), data(5, 6)),
    call(data(4, 5), data(2, 5, 6)),
    call(data(2, 1, 4, 5), data(3, 5, 6)),
    call(data(3, 4, 5), data(1, 1, 5, 2)),
    call(data(2, 3, 0), data(0, 4)),
    call(data(0, 3, 2), data(2, 4)),
    dtypes=DTYPES,
    errors=[
        *refused(call(data(), data(3)), call(data(2, 3), data(4, 2)), call(data(2, 3), DOUBLES)),
        (RuntimeError, call(data(2, 3, 3), data(3, 3, 3))),
        (NotImplementedError, call(mask(2, 2), mask(2, 2))),
    ],
)
entry(
    "mm",
    np.matmul,
    call(data(9, 33), data(33, 17)),
    call(data(2, 0), data(0, 3)),
    dtypes=DTYPES,
    errors=refused(call(data(3), data(3, 2)), call(data(1, 2, 3), data(3, 2)), call(data(2, 3), data(2, 3))),
)
entry(
    "bmm",
    np.matmul,
    call(data(3, 4, 5), data(3, 5, 6)),
    call(data(0, 4, 5), data(0, 5, 6)),
    dtypes=DTYPES,
    errors=refused(call(data(1, 2, 3), data(2, 3, 2)), call(data(2, 3), data(3, 2))),
)
entry("mv", np.matmul, call(data(6, 35), data(35)), dtypes=DTYPES, errors=refused(call(data(3), data(3))))
entry(
    "dot",
    np.dot,
    call(data(70), data(70)),
    call(data(0), data(0)),
    dtypes=DTYPES,
    errors=refused(call(data(3), data(4)), call(data(2, 3), data(3))),
)
entry("vdot", np.vdot, call(data(9), data(9)), dtypes=DTYPES, errors=refused(call(data(3, 3), data(3, 3))))
entry(
    "addmm",
    added(np.matmul),
    call(data(6), data(4, 5), data(5, 6)),
    call(data(4, 1), data(4, 5), data(5, 6), beta=2, alpha=-3),
    call(data(2, 6), data(2, 40), data(40, 6), beta=0),
    call(data(), data(4, 5), data(5, 6), alpha=0),
    call(data(2, 3), data(2, 0), data(0, 3), beta=2),
    dtypes=DTYPES,
    errors=refused(
        call(data(5), data(4, 5), data(5, 6)),
        call(data(1, 4, 6), data(4, 5), data(5, 6)),
        call(DOUBLES, data(3, 5), data(5, 4)),
        call(data(6), data(4, 5), data(5, 6), beta=1j),
    ),
)
entry(
    "baddbmm",
    added(np.matmul),
    call(data(2, 4, 6), data(2, 4, 5), data(2, 5, 6), beta=2, alpha=3),
    call(data(6), data(2, 4, 5), data(2, 5, 6)),
    call(data(4, 1), data(1, 4, 5), data(1, 5, 6)),
    dtypes=DTYPES,
    errors=refused(call(data(6), data(2, 4, 5), data(1, 5, 6))),
)
entry(
    "addmv",
    added(np.matmul),
    call(data(4), data(4, 37), data(37), beta=2, alpha=3),
    call(data(), data(4, 5), data(5)),
    dtypes=DTYPES,
    errors=refused(call(data(1, 4), data(4, 5), data(5))),
)
entry(
    "addbmm",
    added(lambda a, b: (a @ b).sum(0)),
    call(data(4, 6), data(3, 4, 5), data(3, 5, 6), beta=2, alpha=3),
    call(data(6), data(0, 4, 5), data(0, 5, 6)),
    dtypes=DTYPES,
    errors=refused(call(data(6), data(2, 4, 3), data(3, 2, 6))),
)
entry(
    "nn.functional.linear",
    lambda x, weight, bias=0: x @ weight.T + bias,
    call(data(7, 5), data(18, 5), data(18)),
    call(data(2, 3, 40), data(6, 40), data(6)),
    call(data(40), data(21, 40), data(21)),
    call(data(2, 3, 5), data(4, 5)),
    call(data(2, 3, 5), data(4, 5), data(3, 1)),
    call(data(2, 3, 5), data(5), data()),
    call(data(0, 5), data(4, 5), data(4)),
    dtypes=DTYPES,
    errors=refused(
        call(data(2, 5), data(4, 6)),
        call(data(2, 5), data(1, 4, 5)),
        call(data(2, 5), data(4, 5), data(5)),
        call(data(3, 5), data(4, 5), DOUBLES),
    ),
)
