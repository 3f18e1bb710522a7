import numpy as np
import scipy.integrate

from tests.ops.table import INEXACT, call, data, entry, indices, mask

SAMPLED = (
    call(data(3, 5)),
    call(data(4, 3), dx=0.5, dim=0),
    call(data(4, 3), data(4), dim=0),
    call(data(2, 4), data(2, 4)),
    call(indices(5, high=9)),
)
BAD_SAMPLED = [
    (RuntimeError, call(data(3), data(4))),
    (RuntimeError, call(mask(3))),
    (TypeError, call(data(3), data(3), dx=2)),
    (IndexError, call(data())),
]
for name in ("trapezoid", "cumulative_trapezoid"):
    entry(
        name,
        lambda y, x=None, dx=1, dim=-1, name=name: getattr(scipy.integrate, name)(y, x, dx, dim),
        *SAMPLED,
        dtypes=INEXACT,
        errors=BAD_SAMPLED,
    )


def gradient(x, spacing=1, dim=None, edge_order=1):
    return np.gradient(
        x, *(spacing if isinstance(spacing, list) else [spacing]), axis=dim, edge_order=edge_order
    )


UNEVEN = np.array([0, 0.5, 2, 2.25, 4], "float32")
entry(
    "gradient",
    gradient,
    call(data(2, 4)),
    call(data(3, 4), spacing=[2, 0.5], dim=(1, 0), edge_order=2),
    call(data(5, 2), spacing=[UNEVEN], dim=0, edge_order=2),
    call(indices(5, high=9), spacing=0.5),
    dtypes=INEXACT,
    errors=[
        (RuntimeError, call(data(3, 3), spacing=[1])),
        (RuntimeError, call(data(4), spacing=[UNEVEN])),
        (RuntimeError, call(data(2), edge_order=2)),
        (RuntimeError, call(data(5), edge_order=3)),
    ],
)
