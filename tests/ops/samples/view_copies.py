import numpy as np

from tests.ops.samples.views import CUBE, pieces, strided
from tests.ops.table import ALL, call, data, entry


def copied(name, oracle, *calls, **options):
    entry(f"{name}_copy", oracle, *calls, **{"dtypes": ALL} | options)


copied("alias", lambda x: x, call(CUBE))
copied("as_strided", strided, call(CUBE, (3, 2), (2, 3), 1), layouts=False)
copied("detach", lambda x: x, call(data(2, 3, grad=False)))
copied("diagonal", np.diagonal, call(CUBE, 1, 1, 2))
copied("expand", np.broadcast_to, call(data(3, 1), (2, 3, 2)), errors=[(RuntimeError, call(data(3), (2,)))])
copied("narrow", lambda x, dim, start, n: x.take(range(start, start + n), dim), call(CUBE, 2, 1, 2))
copied("permute", np.transpose, call(CUBE, (2, 0, 1)))
copied("select", lambda x, dim, index: x.take(index, dim), call(CUBE, dim=1, index=-1))
copied(
    "slice", lambda x, dim, *ends: x.take(range(x.shape[dim])[slice(*ends)], dim), call(CUBE, -1, 1, None, 2)
)
copied("split", pieces, call(CUBE, 2, 1))
copied("split_with_sizes", pieces, call(CUBE, [3, 1], 2))
copied("squeeze", np.squeeze, call(data(1, 3, 1)), call(data(1, 3, 1), 0))
copied("t", np.transpose, call(data(2, 3)), errors=[(RuntimeError, call(CUBE))])
copied("transpose", np.swapaxes, call(CUBE, 0, 2))
copied("unbind", list, call(CUBE))
copied("unfold", lambda x, dim, size, step: np.stack([x[:size], x[step:]]), call(data(5), 0, 3, 2))
copied("unsqueeze", np.expand_dims, call(CUBE, 1))
copied("view", np.reshape, call(CUBE, (4, -1)), errors=[(RuntimeError, call(CUBE, (5, -1)))])
copied("view_as_real", lambda x: np.stack([x.real, x.imag], -1), call(CUBE), dtypes=("complex128",))
copied(
    "view_as_complex", lambda x: x @ [1, 1j], call(data(3, 2)), dtypes=("float64", "float32"), layouts=False
)
