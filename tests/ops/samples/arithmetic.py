import numpy as np

from tests.ops.table import ALL, call, data, entry

BROADCASTS = (
    call(data(3, 4), data(3, 4)),
    call(data(2, 1, 5), data(3, 1)),
    call(data(), data(0, 2)),
    call(data(70), 3),
)
MISMATCH = [(RuntimeError, call(data(3), data(4)))]

entry(
    "add",
    lambda a, b, alpha=1: a + alpha * b,
    *BROADCASTS,
    call(data(4), data(4), alpha=3),
    dtypes=ALL,
    errors=MISMATCH,
)
entry(
    "sub",
    lambda a, b, alpha=1: a - alpha * b,
    *BROADCASTS,
    call(data(4), data(4), alpha=3),
    dtypes=ALL,
    errors=MISMATCH,
)
entry("mul", np.multiply, *BROADCASTS, dtypes=(*ALL, "bool"), errors=MISMATCH)
entry(
    "true_divide", np.true_divide, call(data(3, 4), data(4, low=0.5)), call(2, data(5, low=0.5)), dtypes=ALL
)
entry("neg", np.negative, call(data(3, 7)), dtypes=ALL)
