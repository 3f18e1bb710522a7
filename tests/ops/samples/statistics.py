import numpy as np

import penlight
from tests.ops.table import INEXACT, call, data, entry, indices

SPREADS = (
    call(data(4, 21)),
    call(data(3, 37), 1),
    call(data(9, 19), 0, False, True),
    call(data(3, 2, 4, 5), (0, 2, 3), correction=2),
    call(data(5), False),
)
BAD_SPREADS = [(RuntimeError, call(indices(3, high=4))), (TypeError, call(data(3), 0, True, correction=1))]


def spread(function, with_mean):
    def oracle(x, dim=None, unbiased=True, keepdim=False, correction=None):
        if isinstance(dim, bool):
            dim, unbiased = None, dim
        result = function(x, dim, ddof=int(unbiased) if correction is None else correction, keepdims=keepdim)
        return (result, x.mean(dim, keepdims=keepdim)) if with_mean else result

    return oracle


for name, function in (("var", np.var), ("std", np.std)):
    entry(name, spread(function, False), *SPREADS, dtypes=INEXACT, errors=BAD_SPREADS)
    entry(f"{name}_mean", spread(function, True), *SPREADS, dtypes=INEXACT)


def norm(x, p=2, dim=None, keepdim=False):
    if p == "nuc":
        return np.linalg.norm(x, p)
    return np.linalg.vector_norm(x, axis=dim, keepdims=keepdim, ord=2 if p == "fro" else p)


ORDERS = (0, 1, 2, 3, 0.5, -1, np.inf, -np.inf)

entry(
    "linalg.vector_norm",
    norm,
    call(data(4, 21)),
    call(data(2, 3, 4), 2, (0, 2), True),
    call(data(0, 3), 2, 0),
    *(call(data(3, 5), order, 1) for order in ORDERS),
    dtypes=INEXACT,
    errors=[
        (RuntimeError, call(indices(3, high=4))),
        (RuntimeError, call(data(0), np.inf)),
        (RuntimeError, call(data(3), dtype=penlight.float16)),
    ],
)
entry(
    "norm",
    norm,
    call(data(3, 4)),
    call(data(2, 3, 4), "fro", (1, 2)),
    call(data(3, 4), 1, 0, True),
    call(np.array([[1.0, 2], [3, -4]]), "nuc"),
    errors=[(RuntimeError, call(data(3), "euclid")), (RuntimeError, call(data(3), "nuc"))],
)
entry("dist", lambda a, b, p=2: norm(a - b, p), call(data(3, 4), data(4)), call(data(5), data(5), 1))
entry(
    "nn.functional.normalize",
    lambda x, p=2, dim=1, eps=1e-12: x / np.maximum(norm(x, p, dim, True), eps),
    call(data(3, 4)),
    call(data(3, 4), 1, 0),
    call(data(3, 4), eps=50.0),
    call(np.zeros((2, 3))),
)


def cosine(a, b, dim=1):
    a, b = np.broadcast_arrays(a, b)
    return (a * b).sum(dim) / (norm(a, 2, dim) * norm(b, 2, dim))


entry(
    "cosine_similarity",
    cosine,
    call(data(3, 4), data(3, 4)),
    call(data(2, 1, 4), data(3, 4), -1),
    errors=[(RuntimeError, call(data(3, 4), data(3, 4), eps=-1.0))],
)
entry(
    "pairwise_distance",
    lambda a, b, p=2, eps=1e-6, keepdim=False: norm(a - b + eps, p, -1, keepdim),
    call(data(3, 4), data(4)),
    call(data(3, 4), data(3, 4), 3, 0.25, True),
)
entry(
    "cdist",
    lambda a, b, p=2: norm(a[..., :, None, :] - b[..., None, :, :], p, -1),
    call(data(3, 4), data(5, 4)),
    call(data(2, 27, 6), data(4, 6)),
    *(call(data(2, 3, 4), data(1, 2, 4), order) for order in (0, 1, 3, np.inf)),
    errors=[
        (RuntimeError, call(data(3, 4), data(3, 5))),
        (RuntimeError, call(data(3, 4), data(3, 4), -1)),
        (ValueError, call(data(3, 4), data(3, 4), compute_mode="quick")),
    ],
)
entry(
    "pdist",
    lambda x, p=2: np.array([norm(a - b, p) for at, a in enumerate(x) for b in x[at + 1 :]]),
    call(data(4, 3)),
    call(data(3, 5), 1),
    call(data(1, 3)),
    errors=[(RuntimeError, call(data(3))), (RuntimeError, call(data(3, 2), -1))],
)
entry(
    "renorm",
    lambda x, p, dim, most: x * np.minimum(1, most / (norm(x, p, 1 - dim, True) + 1e-7)),
    call(data(6, 3), 2, 0, 2.0),
    call(data(3, 4), 1, 1, 3.0),
    dtypes=INEXACT,
    errors=[(RuntimeError, call(data(3), 2, 0, 1)), (RuntimeError, call(data(3, 3), 0, 0, 1))],
)
entry(
    "cov",
    lambda x, correction=1, **weights: np.cov(x, ddof=correction, **weights),
    call(data(3, 5)),
    call(data(6), correction=0),
    call(data(2, 4), fweights=np.array([1, 3, 0, 2])),
    call(data(2, 4), fweights=np.array([1, 3, 1, 2]), aweights=np.array([0.5, 0.5, 2, 2], "float32")),
    dtypes=(*INEXACT, "int64"),
    tolerance=2,
    errors=[
        (RuntimeError, call(data(2, 2, 2))),
        (RuntimeError, call(data(2, 2), fweights=np.ones(2))),
        *((RuntimeError, call(data(2, 2), aweights=np.array(w))) for w in ([1.0], [1.0, -2.0], [0.0, 0.0])),
    ],
)
entry("corrcoef", np.corrcoef, call(data(3, 5)), call(data(4)), dtypes=INEXACT)
