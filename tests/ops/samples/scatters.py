import numpy as np

from tests.ops.table import ALL, REAL, call, data, entry, indices, mask

GRID, CUBE = data(3, 4), data(2, 3, 4)
# Where gradients are checked, no element is overwritten twice.
DISTINCT, REPEATED = np.array([[3, 0], [1, 2]]), np.array([[0, 0, 2, 0, 1], [3, 3, 3, 3, 3]])
ROWS, TWICE = np.array([2, 0]), np.array([2, 0, 2, 2])
REDUCTIONS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}
REDUCTIONS |= {"add": np.sum, "multiply": np.prod, None: lambda values: values[-1]}


def target(at, dim, index):
    place = list(at)
    place[dim] = index[at]
    return tuple(place)


def gathered(x, dim, index):
    x, wide = np.atleast_1d(x, index)
    return np.array([x[target(at, dim, wide)] for at in np.ndindex(wide.shape)]).reshape(index.shape)


def scattered(x, dim, index, src=None, reduce=None, include_self=True, value=None):
    result, index = np.atleast_1d(x.copy(), index)
    src, arrivals = np.asarray(value if src is None else src), {}
    for at in np.ndindex(index.shape):
        place = target(at, dim, index)
        arrivals.setdefault(place, [result[place]] * include_self).append(src[at] if src.ndim else src)
    for place, values in arrivals.items():
        result[place] = REDUCTIONS[reduce](values)
    return result.reshape(x.shape)


def by_slices(x, dim, index, source, reduce=None, include_self=True):
    everywhere = np.broadcast_to(index.reshape(-1, *[1] * (x.ndim - dim % x.ndim - 1)), source.shape)
    return scattered(x, dim, everywhere, source, reduce, include_self)


def filled(x, dim, index, value):
    np.moveaxis(x, dim, 0)[index] = value
    return x


def put_at(x, places, values, accumulate=False):
    np.add.at(x, places, values) if accumulate else x.__setitem__(places, values)
    return x


def masked_in(x, chosen, source):
    chosen = np.broadcast_to(chosen, x.shape)
    return put_at(x, chosen, source.ravel()[: chosen.sum()])


def out_of_range(error, *more):
    """A valid index comes first, so that a write which checks too late shows."""
    return [(error, call(GRID, 1, np.array([[0, bad]]), *more)) for bad in (4, -1)]


entry(
    "gather",
    gathered,
    call(GRID, 1, REPEATED),
    call(CUBE, -2, indices(2, 5, 3, high=3).astype(np.int32)),
    call(data(), 0, np.array(0)),
    call(GRID, 0, indices(0, 4, high=3)),
    dtypes=ALL,
    errors=[
        *out_of_range(RuntimeError),
        (RuntimeError, call(GRID, 0, REPEATED)),
        (RuntimeError, call(GRID, 0, ROWS)),
        (RuntimeError, call(GRID, 0, data(1, 1))),
        (IndexError, call(GRID, 2, DISTINCT)),
    ],
)
entry(
    "take_along_dim",
    lambda x, index, dim=None: np.take_along_axis(x, index.ravel() if dim is None else index, dim),
    call(GRID, indices(1, 5, high=4), 1),
    call(GRID, indices(2, 4, high=3, low=-3), 0),
    call(GRID, DISTINCT),
    dtypes=ALL,
    errors=[(RuntimeError, call(GRID, ROWS, 0)), (RuntimeError, call(GRID, np.array([[4]]), 1))],
)

SCATTERS = (
    call(GRID, 1, DISTINCT, data(3, 3)),
    call(GRID, -1, REPEATED, 7),
    call(data(), 0, np.array(0), value=3),
    call(GRID, 1, REPEATED, data(2, 5), reduce="add"),
    call(GRID, 1, REPEATED, 2, reduce="multiply"),
)
BAD_SCATTERS = [
    *out_of_range(RuntimeError, data(1, 2)),
    (RuntimeError, call(GRID, 1, REPEATED, data(2, 4))),
    (RuntimeError, call(GRID, 1, DISTINCT, np.zeros((2, 2)))),
]
entry("scatter", scattered, *SCATTERS, dtypes=ALL, errors=BAD_SCATTERS)
entry("Tensor.scatter_", scattered, *SCATTERS, dtypes=ALL, writes=True, errors=BAD_SCATTERS)
entry(
    "scatter_add",
    lambda *args: scattered(*args, "sum"),
    call(GRID, 1, REPEATED, data(3, 6)),
    call(CUBE, 0, indices(4, 3, 2, high=2), data(4, 3, 2)),
    call(data(), 0, np.array(0), data()),
    dtypes=ALL,
    errors=BAD_SCATTERS,
)
entry(
    "scatter_reduce",
    scattered,
    *(
        call(GRID, 1, REPEATED, data(2, 5), reduce, include_self=include_self)
        for reduce in ("sum", "prod", "mean", "amax", "amin")
        for include_self in (False, True)
    ),
    errors=[
        *out_of_range(RuntimeError, data(1, 2), "amax"),
        (RuntimeError, call(GRID, 1, DISTINCT, GRID, "add")),
    ],
)

entry(
    "index_select",
    lambda x, dim, index: x.take(index.ravel(), dim) if x.ndim else x,
    call(CUBE, 1, TWICE),
    call(CUBE, -1, TWICE.astype(np.int32)),
    call(data(3, 37), 0, np.array(1)),
    call(data(), 0, np.array([0])),
    call(GRID, 0, TWICE[:0]),
    dtypes=ALL,
    errors=[
        (IndexError, call(GRID, 0, np.array([3]))),
        (IndexError, call(GRID, 0, np.array([-1]))),
        (IndexError, call(GRID, 0, DISTINCT)),
        (RuntimeError, call(GRID, 0, data(2))),
    ],
)
BAD_SLICES = [
    (IndexError, call(GRID, 0, np.array([0, 3]), data(2, 4))),
    (RuntimeError, call(GRID, 0, ROWS, data(2, 3))),
]
entry(
    "index_add",
    lambda x, dim, index, source, alpha=1: by_slices(x, dim, index, alpha * source, "sum"),
    call(CUBE, 1, TWICE, data(2, 4, 4)),
    call(data(3, 37), 0, TWICE, data(4, 37)),
    call(GRID, -1, TWICE, GRID, alpha=-2),
    dtypes=ALL,
    errors=BAD_SLICES,
)
entry(
    "index_copy",
    by_slices,
    call(CUBE, 1, ROWS, data(2, 2, 4)),
    call(GRID, -1, ROWS, data(3, 2)),
    dtypes=ALL,
    errors=BAD_SLICES,
)
entry(
    "index_fill",
    filled,
    call(CUBE, 1, TWICE, 5),
    call(GRID, -1, TWICE - 3, data()),
    dtypes=ALL,
    errors=[(IndexError, call(GRID, 0, np.array([0, 3]), 1)), (RuntimeError, call(GRID, 0, ROWS, data(2)))],
)
entry(
    "index_reduce",
    by_slices,
    call(GRID, 0, TWICE, data(4, 4), "prod"),
    call(GRID, 1, TWICE, GRID, "mean", include_self=False),
    call(GRID, 0, TWICE, data(4, 4), "amin"),
    dtypes=REAL,
    errors=[(RuntimeError, call(GRID, 0, ROWS, data(2, 4), "sum"))],
)

PUTS = (
    call(CUBE, (np.array([1, -2]),), data(4)),
    call(GRID, (TWICE, TWICE - 1), data(4), True),
    call(GRID, (TWICE[:, None], ROWS), data(), accumulate=True),
    call(CUBE, (np.array([1, 0]), np.array(2)), data(2, 1)),
)
BAD_PUTS = [
    (IndexError, call(GRID, (np.array([0, 3]),), data())),
    (IndexError, call(GRID, (ROWS, TWICE), data())),
    (IndexError, call(GRID, (ROWS, ROWS, ROWS), data())),
    (RuntimeError, call(GRID, (ROWS,), data(3))),
    (RuntimeError, call(GRID, (ROWS,), np.zeros(4))),
]
entry("index_put", put_at, *PUTS, dtypes=ALL, errors=BAD_PUTS)
entry("index_put_", put_at, *PUTS, dtypes=ALL, writes=True, errors=BAD_PUTS)
entry(
    "take",
    np.take,
    call(CUBE, indices(2, 5, high=24, low=-24)),
    call(data(), np.array(0)),
    dtypes=ALL,
    errors=[(IndexError, call(GRID, np.array([12]))), (RuntimeError, call(GRID, ROWS.astype(np.int32)))],
)
entry(
    "put",
    lambda x, index, source, accumulate=False: put_at(
        x.flatten(), index.ravel(), source.ravel(), accumulate
    ).reshape(x.shape),
    call(GRID, DISTINCT - 4, data(4)),
    call(GRID, REPEATED, data(10), True),
    dtypes=ALL,
    errors=[(IndexError, call(GRID, np.array([0, 12]), data(2))), (IndexError, call(GRID, ROWS, data(3)))],
)
entry(
    "masked_select",
    lambda x, chosen: np.extract(*np.broadcast_arrays(chosen, x)),
    call(CUBE, mask(3, 1)),
    call(data(4), mask(3, 4)),
    call(data(), np.array(True)),
    dtypes=ALL,
    meta=False,
    errors=[(RuntimeError, call(GRID, ROWS)), (RuntimeError, call(GRID, mask(3)))],
)
entry(
    "masked_scatter",
    masked_in,
    call(GRID, mask(3, 4), CUBE),
    call(CUBE, mask(4), data(24)),
    dtypes=ALL,
    errors=[(RuntimeError, call(GRID, mask(3, 4), data(1))), (RuntimeError, call(GRID, ROWS, GRID))],
)
