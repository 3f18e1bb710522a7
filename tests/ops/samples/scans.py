import numpy as np

from tests.ops.table import ALL, NUMBERS, call, data, entry, mask

ALONG = (
    call(data(3, 7), 1),
    call(data(4, 2, 3), -3),
    call(data(1, 2), 0),
    call(data(), 0),
    call(data(0, 2), 0),
)
BAD_DIM = [(IndexError, call(data(2, 3), 2))]


def running(operation):
    return lambda x, dim: operation.accumulate(np.atleast_1d(x), dim).reshape(x.shape)


def records(operation):
    def oracle(x, dim):
        values = np.moveaxis(np.atleast_1d(x), dim, -1)
        places = np.zeros(values.shape, np.int64)
        for end in range(values.shape[-1]):
            places[..., end] = end - operation(values[..., end::-1], -1)
        found = np.take_along_axis(values, places, -1)
        return tuple(np.moveaxis(part, -1, dim).reshape(x.shape) for part in (found, places))

    return oracle


def differences(x, n=1, dim=-1, prepend=None, append=None):
    return np.diff(np.concatenate([part for part in (prepend, x, append) if part is not None], dim), n, dim)


for name, operation in (("cumsum", np.add), ("cumprod", np.multiply)):
    entry(name, running(operation), *ALONG, dtypes=ALL, errors=BAD_DIM)
    entry(f"Tensor.{name}_", running(operation), *ALONG, dtypes=NUMBERS, writes=True, errors=BAD_DIM)

for name, operation in (("cummax", np.argmax), ("cummin", np.argmin)):
    odd = call(np.array([1.0, 1.0, 0.0, np.nan, 2.0, np.nan]), 0)
    entry(name, records(operation), *ALONG, odd, dtypes=NUMBERS, errors=BAD_DIM)

entry(
    "logcumsumexp",
    lambda x, dim: np.log(running(np.add)(np.exp(x), dim)),
    *ALONG,
    call(np.array([[0.5 + 1j, -np.inf, 2 - 1j], [-np.inf, -np.inf, -1 + 0.5j]]), 1),
    call(data(6, low=100, high=104), 0),
    errors=BAD_DIM,
)
entry(
    "diff",
    differences,
    call(data(3, 5)),
    call(data(5, 2), 2, 0, data(1, 2), data(2, 2)),
    call(data(3), 5),
    call(data(3), 0),
    call(mask(6)),
    dtypes=ALL,
    errors=[(RuntimeError, call(data())), (RuntimeError, call(data(3), -1))],
)
