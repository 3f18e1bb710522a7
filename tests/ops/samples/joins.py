import itertools

import numpy as np

from tests.ops.table import ALL, call, data, entry

CUBE = data(2, 3, 4)


def shaped(name, oracle, *calls, **options):
    entry(name, oracle, *calls, **{"dtypes": ALL} | options)


def joined(arrays, dim=0):
    return np.concatenate([array for array in arrays if array.shape != (0,)] or arrays, dim)


def grids(*vectors, indexing="ij"):
    return np.meshgrid(*(vectors[0] if isinstance(vectors[0], list) else vectors), indexing=indexing)


def choices(vector, r=2, with_replacement=False):
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    return np.array(list(choose(vector, r))).reshape(-1, r)


for rank in (1, 2, 3):
    name = f"atleast_{rank}d"
    samples = call(data()), call(data(2, 3)), call(data(3), CUBE)
    shaped(name, getattr(np, name), *samples, view=True, errors=[(TypeError, call(3))])

entry(
    "broadcast_shapes",
    lambda *shapes: list(np.broadcast_shapes(*shapes)),
    call((2, 1), (3,), ()),
    call(3, (0, 1)),
    errors=[(RuntimeError, call((2,), (3,))), (ValueError, call((-1,), (3,)))],
)
shaped(
    "broadcast_tensors",
    np.broadcast_arrays,
    call(data(2, 1), data(3), data()),
    view=True,
    errors=[(RuntimeError, call(data(2), data(3)))],
)
shaped(
    "meshgrid",
    grids,
    call(data(2), data(3), indexing="ij"),
    call([data(2), data(), data(4)], indexing="xy"),
    view=True,
    errors=[(RuntimeError, call(data(2, 2), indexing="ij")), (RuntimeError, call(data(2), indexing="yx"))],
)

shaped(
    "cat",
    joined,
    call([data(2, 3), data(1, 3), data(0, 3)]),
    call((CUBE, data(2, 1, 4), data(0)), -2),
    call([data(2, 3, 2, 2), data(2, 1, 2, 2)], dim=1),
    call([data(3, 1), np.arange(6).reshape(3, 2)], 1),
    call([data(0), data(0)]),
    errors=[
        (ValueError, call([])),
        (RuntimeError, call([data(), data()])),
        (RuntimeError, call([data(2, 3), data(2, 2)])),
        (RuntimeError, call([data(2, 3), data(2)], 1)),
        (IndexError, call([CUBE, CUBE], 3)),
        (TypeError, call([CUBE, 1])),
    ],
)
shaped(
    "stack",
    lambda arrays, dim=0: np.stack(arrays, dim),
    call([data(2, 3)] * 3),
    call((data(2, 3), data(2, 3)), -1),
    call([data(), data()]),
    call([data(0, 2)], 1),
    errors=[
        (RuntimeError, call([])),
        (RuntimeError, call([data(2), data(3)])),
        (IndexError, call([CUBE], 4)),
    ],
)
for name in ("hstack", "vstack", "dstack", "column_stack"):
    samples = call([data(3), data(3)]), call([data(2, 3), data(2, 3)]), call([data(), data()])
    bad = [(RuntimeError, call([])), (RuntimeError, call([data(2, 3), data(4, 5)]))]
    shaped(name, getattr(np, name), *samples, errors=bad)

shaped(
    "cartesian_prod",
    lambda *vectors: np.array(list(itertools.product(*vectors))),
    call(data(2), data(3), data(1)),
    errors=[(RuntimeError, call(data(2), data(2, 2)))],
)
shaped(
    "combinations",
    choices,
    call(data(4)),
    call(data(3), 3, True),
    call(data(2), 3),
    errors=[(RuntimeError, call(data(2, 2))), (RuntimeError, call(data(2), -1))],
)

shaped(
    "tensor_split",
    np.array_split,
    call(data(7, 2), 3),
    call(CUBE, (1, 3, 9), -1),
    call(data(2), 4),
    view=True,
    errors=[(RuntimeError, call(CUBE, 0)), (RuntimeError, call(data(), 1)), (IndexError, call(CUBE, 2, 3))],
)
for name in ("hsplit", "vsplit", "dsplit"):
    samples = call(data(2, 4, 2), 2), call(CUBE, [1, 2])
    bad = [(RuntimeError, call(CUBE, 5)), (RuntimeError, call(data(), 1))]
    shaped(name, getattr(np, name), *samples, view=True, errors=bad)
