import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import as_strided

from tests.ops.table import ALL, call, data, entry, mask

CUBE = data(2, 3, 4)


def replaced(part_of):
    """The oracle of an op that puts its second argument where `part_of` looks."""

    def oracle(x, src, *args):
        result = x.copy()
        result.flat[part_of(np.arange(x.size).reshape(x.shape), *args)] = src
        return result

    return oracle


def embedded(x, offset=0, dim1=-2, dim2=-1):
    matrices = np.array([np.diag(row, offset) for row in x.reshape(-1, x.shape[-1])])
    return np.moveaxis(matrices.reshape(*x.shape[:-1], *matrices.shape[1:]), (-2, -1), (dim1, dim2))


def diagonal_filled(x, value, wrap=False):
    np.fill_diagonal(x, value, wrap)
    return x


def sliced(x, dim=0, start=None, end=None, step=1):
    return x.take(range(x.shape[dim])[start:end:step], dim)


def strided(x, size, stride, offset=0):
    return as_strided(x.ravel()[offset:], size, [step * x.itemsize for step in stride])


for name in ("tril", "triu"):
    samples = (
        call(data(3, 3)),
        call(CUBE, 1),
        call(data(4, 2), -2),
        call(CUBE, 9),
        call(data(0, 3)),
        call(mask(3, 3)),
    )
    entry(name, getattr(np, name), *samples, dtypes=ALL, errors=[(RuntimeError, call(data(3)))])

entry(
    "diag_embed",
    embedded,
    call(data(3)),
    call(data(2, 3), -1),
    call(data(2, 3), 2, 2, 0),
    dtypes=ALL,
    errors=[(RuntimeError, call(data(3), 0, 1, -1)), (IndexError, call(data(3), 0, 0, 2))],
)
entry(
    "diag",
    np.diag,
    call(data(3), -1),
    call(data(3, 4)),
    call(data(3, 4), 2),
    dtypes=ALL,
    errors=[(RuntimeError, call(CUBE))],
)
entry("diagflat", np.diagflat, call(data(2, 2)), call(data(), 1), dtypes=ALL)
entry(
    "Tensor.fill_diagonal_",
    diagonal_filled,
    call(data(3, 4), 5),
    call(data(7, 3), 5),
    call(data(9, 3), -1, True),
    call(data(2, 2, 2), 0),
    dtypes=ALL,
    writes=True,
    errors=[(RuntimeError, call(data(3), 1)), (RuntimeError, call(CUBE, 1))],
)
entry(
    "block_diag",
    scipy.linalg.block_diag,
    call(data(2, 3), data(2), data(), data(0, 2)),
    dtypes=ALL,
    errors=[(RuntimeError, call(CUBE))],
)
entry(
    "diagonal_scatter",
    replaced(np.diagonal),
    call(data(3, 4), data(3)),
    call(CUBE, data(3, 2), -1, 2, 0),
    dtypes=ALL,
    errors=[(RuntimeError, call(data(3, 4), data(1)))],
)
entry(
    "select_scatter",
    replaced(lambda x, dim, at: x.take(at, dim)),
    call(CUBE, data(2, 4), 1, -1),
    call(data(3), data(), 0, 1),
    dtypes=ALL,
    errors=[(RuntimeError, call(CUBE, data(4), 1, 0)), (IndexError, call(CUBE, data(2, 4), 1, 3))],
)
entry(
    "slice_scatter",
    replaced(sliced),
    call(CUBE, data(2, 3, 2), -1, 1, None, 2),
    call(CUBE, CUBE),
    dtypes=ALL,
    errors=[(RuntimeError, call(CUBE, data(2, 3, 1), 2, 0, 2))],
)
entry(
    "as_strided_scatter",
    replaced(strided),
    call(CUBE, data(3, 2), (3, 2), (2, 7), 1),
    dtypes=ALL,
    layouts=False,
    errors=[
        (RuntimeError, call(CUBE, data(3), (3,), (12,))),
        (RuntimeError, call(CUBE, data(2), (3,), (1,))),
    ],
)
