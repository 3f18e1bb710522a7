import numpy as np

import penlight
from tests.ops.table import call, data, entry, indices

ALONG = (
    call(data(19, 5), 1),
    call(data(2, 83), -1),
    call(data(2, 6, 21), 1),
    call(data(3, 4, low=100, high=104), 0),
    call(data(), 0),
    call(data(0, 3), 1),
    call(np.array([[0.0, -np.inf, 1.0], [-np.inf] * 3, [np.nan, 0.0, 1.0], [np.inf, 0.0, 1.0]]), 1),
)
ERRORS = [(IndexError, call(data(2, 3), 2)), (NotImplementedError, call(indices(3, high=4), 0))]


def softmax(x, dim, dtype=None):
    axis = dim if x.ndim else None
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def log_softmax(x, dim, dtype=None):
    return np.log(softmax(x, dim))


for name, oracle in (("softmax", softmax), ("log_softmax", log_softmax)):
    entry(name, oracle, *ALONG, call(indices(3, 4, high=5), 1, penlight.float64), errors=ERRORS)
    entry(f"nn.functional.{name}", oracle, *ALONG[:1], errors=ERRORS)

entry("nn.functional.softmin", lambda x, dim: softmax(-x, dim), *ALONG[:3])
