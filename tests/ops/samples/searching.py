import numpy as np

from tests.ops.table import NUMBERS, call, data, entry, indices, mask

REPEATS = np.array([[3, 1, 1], [3, 1, 1], [0, 2, 3], [3, 1, 1]])
RISING = np.array([-1.5, -0.25, 0.0, 0.0, 1.0, 1.0, 2.0])
ONCE = ("float32",)


def distinct(x, sorted=True, return_inverse=False, return_counts=False, dim=None):
    values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True, axis=dim)
    inverse = inverse.reshape(x.shape if dim is None else -1)
    return [values, *[inverse] * return_inverse, *[counts] * return_counts]


def runs(x, return_inverse=False, return_counts=False, dim=None):
    slices = x.ravel() if dim is None else np.moveaxis(x, dim, 0)
    starts = np.array([at == 0 or np.any(slices[at] != slices[at - 1]) for at in range(len(slices))])
    inverse = (np.cumsum(starts) - 1).reshape(x.shape if dim is None else -1)
    values = np.moveaxis(slices[starts], 0, dim or 0)
    return [values, *[inverse] * return_inverse, *[np.bincount(inverse.ravel())] * return_counts]


def first_nonzero(x, size, fill_value=-1):
    return np.concatenate([np.argwhere(x), np.full((size, x.ndim), fill_value)])[:size]


def places(sequence, values, right=False, side=None, out_int32=False, sorter=None):
    values = np.asarray(values)[..., None]
    rows = sequence if sequence.ndim == 1 else sequence[..., None, :]
    return (rows <= values if right or side == "right" else rows < values).sum(-1)


entry(
    "unique",
    distinct,
    call(REPEATS, return_inverse=True, return_counts=True),
    call(REPEATS, return_inverse=True, return_counts=True, dim=0),
    call(REPEATS, dim=-1),
    call(mask(5), return_counts=True),
    call(data(2, 3, grad=False)),
    call(data(0, grad=False), return_inverse=True),
    dtypes=NUMBERS,
    meta=False,
    errors=[(IndexError, call(REPEATS, dim=2))],
)
entry(
    "unique_consecutive",
    runs,
    call(REPEATS, True, True),
    call(REPEATS, True, True, 0),
    call(REPEATS.astype(float), dim=1),
    dtypes=ONCE,
    meta=False,
    errors=[(IndexError, call(REPEATS, dim=2))],
)
entry(
    "bincount",
    np.bincount,
    call(indices(9, high=5)),
    call(indices(9, high=5), data(9, grad=False), minlength=8),
    call(indices(0, high=5), minlength=2),
    meta=False,
    errors=[
        (RuntimeError, call(np.array([1, -1]))),
        (RuntimeError, call(data(3))),
        (RuntimeError, call(REPEATS)),
        (RuntimeError, call(indices(3, high=5), data(2))),
    ],
)
entry(
    "histc",
    lambda x, bins=100, min=0, max=0: np.histogram(x, bins, (min, max) if min < max else None)[0],
    call(data(4, 5, grad=False), 3),
    call(RISING, 4, -1, 1),
    errors=[(RuntimeError, call(data(3), 0)), (RuntimeError, call(data(3), 2, 1, 0))],
)
entry(
    "histogram",
    lambda x, bins, weight=None, **options: np.histogram(x, bins, weights=weight, **options),
    call(data(4, 5, grad=False), 3),
    call(RISING, 4, range=(-1, 1), density=True),
    call(RISING, np.array([-1.0, 0, 0.5, 2]), weight=RISING + 2),
    call(np.ones(2), 3),
    call(data(6, grad=False), 2, weight=data(6)),
    dtypes=("float64", "float32"),
    meta=False,
    errors=[
        (RuntimeError, call(data(3), 0)),
        (RuntimeError, call(data(3), 2, range=(1, 0))),
        (RuntimeError, call(np.array([np.nan, 1]), 2)),
        (RuntimeError, call(data(3), RISING)),
        (RuntimeError, call(data(3), 2, weight=data(2))),
        (RuntimeError, call(REPEATS, 2)),
    ],
)
entry(
    "histogramdd",
    lambda x, bins, range=None, weight=None, density=False: np.histogramdd(
        x, bins, range and np.reshape(range, (-1, 2)), density, weight
    ),
    call(data(9, 2, grad=False), 2),
    call(data(9, 2, grad=False), [2, 3], [-1, 2, -2, 1], data(9, low=0.5), True),
    call(REPEATS / 2, [np.array([0.0, 1, 2]), np.array([0.5, 1]), np.array([0, 0.25, 2])]),
    dtypes=("float64", "float32"),
    meta=False,
    view=None,  # edges that are given come back
    errors=[(RuntimeError, call(data(3), 2)), (RuntimeError, call(data(3, 2), [2]))],
)

FOUND = (
    call(mask(3, 4)),
    call(REPEATS - 1),
    call(np.array([0.0, -0.0, np.nan])),
    call(data(0, 2)),
    call(data()),
)
entry("argwhere", np.argwhere, *FOUND, dtypes=ONCE, meta=False)
entry(
    "nonzero",
    lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
    *FOUND,
    call(mask(2, 3, 2), as_tuple=True),
    dtypes=ONCE,
    meta=False,
)
entry(
    "nonzero_static",
    first_nonzero,
    call(mask(3, 4), size=2),
    call(mask(3, 4), size=14, fill_value=7),
    dtypes=ONCE,
    errors=[(RuntimeError, call(mask(3), size=-1))],
)
entry(
    "unravel_index",
    np.unravel_index,
    call(indices(2, 5, high=24), (2, 3, 4)),
    call(np.array(3), 5),
    dtypes=ONCE,
    errors=[(TypeError, call(data(2), (2, 2))), (ValueError, call(REPEATS, (2, -2)))],
)
entry(
    "searchsorted",
    places,
    call(RISING, data(2, 5)),
    call(RISING, RISING, right=True),
    call(RISING, 1.0, side="right", out_int32=True),
    call(np.stack([RISING, RISING + 1]), data(2, 3)),
    call(RISING[::-1], data(4), sorter=np.arange(7)[::-1]),
    dtypes=NUMBERS,
    errors=[
        (RuntimeError, call(data(2, 3), data(3, 3))),
        (RuntimeError, call(RISING, data(2), right=True, side="left")),
        (RuntimeError, call(RISING, data(2), sorter=np.arange(1, 8))),
    ],
)
entry(
    "bucketize",
    lambda x, boundaries, **options: places(boundaries, x, **options),
    call(data(2, 5), RISING),
    call(RISING, RISING, right=True),
    call(0.0, RISING),
    dtypes=NUMBERS,
    errors=[(RuntimeError, call(data(2), data(2, 2)))],
)
entry(
    "isin",
    np.isin,
    call(REPEATS, np.array([1, 2])),
    call(RISING, 0),
    call(2, REPEATS, invert=True),
    call(REPEATS, RISING),
    dtypes=ONCE,
    errors=[(RuntimeError, call(mask(2), mask(2)))],
)
