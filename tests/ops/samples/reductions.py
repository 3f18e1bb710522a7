import numpy as np

import penlight
from tests.ops.table import ALL, INEXACT, NUMBERS, call, data, entry, indices, mask


def over(function):
    """Gives a NumPy reduction PyTorch's arguments."""

    def oracle(x, dim=None, keepdim=False, dtype=None):
        return function(x, axis=None if dim == () or x.ndim == 0 else dim, keepdims=keepdim)

    return oracle


ONE_DIM = (call(data(3, 37), 1), call(data(9, 2, 19), 0, True), call(data(2, 5, 3), dim=-2), call(data(), 0))
ANY_DIMS = (
    *ONE_DIM,
    call(data(4, 21)),
    call(data(3, 2, 4, 5), (0, 2, 3)),
    call(data(2, 3, 1, 4), (0, 1), True),
)
EMPTY = (call(data(0, 3), 0), call(data(0, 3), 1))
BAD_DIMS = [(IndexError, call(data(2, 3), 2)), (RuntimeError, call(data(2, 3), (1, -1)))]
NO_TERMS = [(IndexError, call(data(0, 3), 0))]
WITH_NAN = np.array([[1.0, np.nan, 3.0, np.nan], [np.nan, np.nan, np.nan, np.nan], [-1.0, np.inf, 2.0, 0.0]])
WITH_TIES = np.array([[1.0, 3.0, 3.0, 1.0], [2.0, 2.0, 2.0, 2.0]])
ODD_VALUES = (call(WITH_NAN, 0), call(WITH_NAN, 1), call(WITH_TIES, 0), call(WITH_TIES, 1))

entry(
    "sum",
    over(np.sum),
    *ANY_DIMS,
    *EMPTY,
    call(data(2, 3), ()),
    call(mask(5, 7), 1),
    call(indices(4, 6, high=9), 0, dtype=penlight.float64),
    dtypes=ALL,
    errors=[*BAD_DIMS, (TypeError, call(data(3), dtype="float32"))],
)
entry(
    "mean",
    over(lambda x, **where: np.sum(x, **where) / np.sum(np.ones(x.shape), **where)),
    *ANY_DIMS,
    call(data(0, 3), 1),
    call(indices(4, 6, high=9), 0, dtype=penlight.float64),
    dtypes=INEXACT,
    errors=[*BAD_DIMS, (RuntimeError, call(indices(3, high=4)))],
)
entry("nansum", over(np.nansum), *ANY_DIMS, call(WITH_NAN, 1), dtypes=NUMBERS)
entry("nanmean", over(np.nanmean), *ANY_DIMS, call(WITH_NAN, 0))
entry(
    "prod",
    over(np.prod),
    call(data(2, 3)),
    call(data(3, 4, 2), 1),
    call(data(1, 3), 0, True),
    call(data(), 0),
    *EMPTY,
    dtypes=ALL,
)

for name, function in (("amax", np.max), ("amin", np.min)):
    errors = [*BAD_DIMS, *NO_TERMS, (RuntimeError, call(data(0)))]
    entry(name, over(function), *ANY_DIMS, *ODD_VALUES, call(mask(3, 2), 1), dtypes=NUMBERS, errors=errors)

entry(
    "aminmax",
    lambda x, **where: (over(np.min)(x, **where), over(np.max)(x, **where)),
    call(data(3, 4)),
    call(data(3, 4), dim=0, keepdim=True),
    dtypes=NUMBERS,
)


def extreme(value, position, pairwise):
    def oracle(x, dim=None, keepdim=False):
        if isinstance(dim, np.ndarray):
            return pairwise(x, dim)
        values = over(value)(x, dim, keepdim)
        return values if dim is None else (values, over(position)(x, dim, keepdim))

    return oracle


for name, functions in (("max", (np.max, np.argmax, np.maximum)), ("min", (np.min, np.argmin, np.minimum))):
    samples = (*ONE_DIM, *ODD_VALUES, call(data(4, 21)))
    entry(
        f"arg{name}",
        over(functions[1]),
        *samples,
        call(data(2, 3), keepdim=True),
        dtypes=NUMBERS,
        errors=NO_TERMS,
    )
    entry(
        name,
        extreme(*functions),
        *samples,
        call(mask(3, 4), 1),
        call(data(3, 4), data(4)),
        dtypes=NUMBERS,
        errors=[*NO_TERMS, (TypeError, call(data(3), keepdim=True))],
    )

for name, function in (("all", np.all), ("any", np.any)):
    entry(name, over(function), call(mask(5, 2), 1), call(mask(2, 3, 2), (0, 2), True), call(data(3)), *EMPTY)

entry(
    "count_nonzero",
    over(np.count_nonzero),
    call(indices(4, 5, high=3), 1),
    call(mask(7)),
    call(data(2, 3), (0, 1)),
)
entry(
    "logsumexp",
    over(lambda x, **where: np.log(np.exp(x).sum(**where))),
    *ONE_DIM,
    call(data(2, 3, 4, low=200, high=203), (0, 2)),
    call(np.array([[-np.inf, -np.inf], [np.inf, 1.0], [-np.inf, 1.0]]), 1),
    call(np.zeros((0, 3)), 0),
)
entry("trace", np.trace, call(data(3, 4)), dtypes=ALL, errors=[(RuntimeError, call(data(3)))])
