import numpy as np

from tests.ops.table import NUMBERS, call, data, entry, mask

CUBE = data(2, 5, 3)
TIES = np.array([[2.0, np.nan, -0.0, 2.0, 0.0, -np.inf], [1.0, 1.0, np.nan, np.inf, np.nan, 1.0]])
GAPS = np.array([[3.0, np.nan, 1.0, 2.0, 7.0], [5.0, 4.0, 6.0, 8.0, 0.0]])
BAD_DIM = (IndexError, call(CUBE, dim=3))


def order(x, dim=-1, descending=False, stable=None):
    def of_row(row):
        keys = [(value != value, value if value == value else 0) for value in row.tolist()]
        return np.array(sorted(range(len(row)), key=keys.__getitem__, reverse=descending), int)

    return np.apply_along_axis(of_row, dim, x) if x.ndim and x.size else np.zeros(x.shape, int)


def with_values(x, places, dim):
    return np.take_along_axis(x, places, dim) if x.ndim else x, places


def picked(x, dim, keepdim, choose):
    """The values and indices that `choose(row)` points to."""
    places = np.expand_dims(np.apply_along_axis(choose, dim, x), dim)
    return [part if keepdim else part.squeeze(dim) for part in with_values(x, places, dim)]


def middle(skips_nan):
    def choose(row):
        missing = np.isnan(row)
        return (
            missing.argmax() if missing.any() and not skips_nan else order(row)[((~missing).sum() - 1) // 2]
        )

    return lambda x, dim=None, keepdim=False: (
        x.flat[choose(x.ravel())] if dim is None else picked(x, dim, keepdim, choose)
    )


def last_commonest(row):
    values, counts = np.unique(row, return_counts=True)
    return np.flatnonzero(row == values[counts.argmax()])[-1]


def quantiles(function):
    return lambda x, q, dim=None, keepdim=False, interpolation="linear": function(
        x, q, dim, keepdims=keepdim, method=interpolation
    )


SORTS = (
    call(CUBE, 1),
    call(data(2, 70), descending=True),
    call(TIES, stable=True),
    call(TIES, descending=True, stable=True),
    call(mask(7)),
    call(data()),
    call(data(0, 2), 0),
)
entry("argsort", order, *SORTS, dtypes=NUMBERS, errors=[BAD_DIM])
entry(
    "sort",
    lambda x, dim=-1, **options: with_values(x, order(x, dim, **options), dim),
    *SORTS,
    dtypes=NUMBERS,
    errors=[BAD_DIM, (RuntimeError, call(np.ones(2, complex)))],
)
entry("msort", lambda x: np.sort(x, 0), call(CUBE), dtypes=NUMBERS)
entry(
    "topk",
    lambda x, k, dim=-1, largest=True: with_values(x, order(x, dim, largest).take(range(k), dim), dim),
    call(CUBE, 2, 1),
    call(data(2, 300), 3),
    call(data(2, 300), 200, largest=False),
    call(TIES, 4),
    call(CUBE, 0),
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(CUBE, 4)), (RuntimeError, call(CUBE, -1)), (IndexError, call(CUBE, 1, 3))],
)
entry(
    "kthvalue",
    lambda x, k, dim=-1, keepdim=False: picked(x, dim, keepdim, lambda row: order(row)[k - 1]),
    call(CUBE, 2),
    call(CUBE, 5, 1, True),
    call(GAPS, 5),
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(CUBE, 0)), (RuntimeError, call(CUBE, 4)), (IndexError, call(data(0), 1))],
)
for name in ("median", "nanmedian"):
    samples = call(CUBE), call(CUBE, 0), call(CUBE, -2, True), call(GAPS), call(GAPS, 1)
    bad = [BAD_DIM, (IndexError, call(data(2, 0), 1))]
    entry(name, middle(name == "nanmedian"), *samples, dtypes=NUMBERS, errors=bad)
entry(
    "mode",
    lambda x, dim=-1, keepdim=False: picked(x, dim, keepdim, last_commonest),
    call(CUBE, 1, True),
    call(np.array([[3, 1, 3, 1, 2], [0, 5, 5, 5, 0]])),
    dtypes=NUMBERS,
    errors=[BAD_DIM, (IndexError, call(data(2, 0)))],
)
for name in ("quantile", "nanquantile"):
    entry(
        name,
        quantiles(getattr(np, name)),
        call(CUBE, 0.3),
        call(CUBE, data(2, low=0.1, high=0.9), 1, True),
        call(GAPS, 0.4, 1),
        *(call(CUBE, 0.4, 1, interpolation=way) for way in ("lower", "higher", "midpoint", "nearest")),
        dtypes=("float64", "float32"),
        errors=[
            (RuntimeError, call(CUBE, 1.5)),
            (RuntimeError, call(data(0), 0.5)),
            (RuntimeError, call(np.arange(3), 0.5)),
            (RuntimeError, call(CUBE, 0.5, interpolation="cubic")),
        ],
    )
