import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import penlight
from tests.ops.table import ALL, call, data, entry

COMPLEX = ("complex128", "complex64")
CUBE = data(2, 3, 4)


def view(name, oracle, *calls, **options):
    entry(name, oracle, *calls, **{"dtypes": ALL, "view": True} | options)


def reshaped(x, *shape):
    return x.reshape(*shape)


def flattened(x, start=0, end=-1):
    return x.reshape(*x.shape[:start], -1, *x.shape[end % max(x.ndim, 1) + 1 :])


def pieces(x, sizes, dim=0):
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return np.split(x, list(cuts), dim)


def strided(x, size, stride, offset=0):
    return as_strided(x.ravel()[offset:], size, [step * x.itemsize for step in stride])


def summed_to(x, *size):
    added = x.ndim - len(size)
    return x.sum(tuple(d for d in range(x.ndim) if d < added or size[d - added] == 1)).reshape(size)


view(
    "Tensor.view",
    reshaped,
    call(CUBE, 6, -1),
    call(CUBE, (24,)),
    call(data(), 1, 1),
    call(data(0, 3), 3, 0),
    layouts=False,
    errors=[
        (RuntimeError, call(CUBE, 5, -1)),
        (RuntimeError, call(CUBE, -1, -1)),
        (TypeError, call(CUBE, 2.5)),
    ],
)
view("Tensor.view_as", lambda x, y: x.reshape(y.shape), call(CUBE, data(4, 6, grad=False)), layouts=False)
view(
    "reshape",
    reshaped,
    call(CUBE, (4, -1)),
    call(CUBE, (2, 3, 2, 2)),
    errors=[(RuntimeError, call(data(0), (0, -1)))],
)
view("Tensor.reshape_as", lambda x, y: x.reshape(y.shape), call(CUBE, data(4, 6, grad=False)))
view(
    "flatten",
    flattened,
    call(CUBE),
    call(CUBE, 1),
    call(CUBE, 0, 1),
    call(data()),
    errors=[(RuntimeError, call(CUBE, 2, 1))],
)
view(
    "unflatten",
    lambda x, dim, sizes: x.reshape(2, 3, *sizes),
    call(CUBE, -1, (2, -1)),
    errors=[(RuntimeError, call(CUBE, 2, (3, 2)))],
)
view("ravel", np.ravel, call(CUBE))
view(
    "unsqueeze",
    np.expand_dims,
    call(CUBE, 1),
    call(CUBE, -1),
    call(data(), 0),
    errors=[(IndexError, call(CUBE, 4))],
)
view(
    "squeeze",
    lambda x, dim=None: x.squeeze(dim),
    call(data(1, 3, 1)),
    call(data(1, 3, 1), -1),
    call(data(1, 3, 1), (0, 2)),
)
view("transpose", np.swapaxes, call(CUBE, 0, -1), call(CUBE, 1, 1), errors=[(IndexError, call(CUBE, 0, 3))])
view("t", np.transpose, call(data(2, 3)), call(data(3)), call(data()), errors=[(RuntimeError, call(CUBE))])
view(
    "permute",
    np.transpose,
    call(CUBE, (2, 0, -2)),
    errors=[(RuntimeError, call(CUBE, (0, 0, 1))), (RuntimeError, call(CUBE, (0, 1)))],
)
view("movedim", np.moveaxis, call(CUBE, 0, -1), call(CUBE, (0, 2), (1, 0)))
view("Tensor.T", np.transpose, call(data(2, 3)))
view("Tensor.mT", lambda x: x.swapaxes(-1, -2), call(CUBE))
view("Tensor.H", lambda x: x.T.conj(), call(data(2, 3)))
view("Tensor.mH", lambda x: x.swapaxes(-1, -2).conj(), call(CUBE))
view(
    "Tensor.expand",
    lambda x, *size: np.broadcast_to(x, size),
    call(data(3, 1), 2, 3, 4),
    call(data(), 2),
    errors=[(RuntimeError, call(data(3), 4)), (RuntimeError, call(data(3), -1, 3))],
)
view(
    "Tensor.expand_as", lambda x, y: np.broadcast_to(x, y.shape), call(data(3, 1), data(2, 3, 4, grad=False))
)
entry(
    "Tensor.sum_to_size",
    summed_to,
    call(CUBE, 3, 1),
    call(CUBE, 1, 3, 4),
    errors=[(RuntimeError, call(CUBE, 2, 2))],
)

view(
    "select",
    lambda x, dim, at: x.take(at, dim),
    call(CUBE, 1, -1),
    call(data(3), 0, 1),
    errors=[(IndexError, call(CUBE, 0, 2))],
)
view(
    "narrow",
    lambda x, dim, start, n: x.take(range(start, start + n), dim),
    call(CUBE, 2, 1, 2),
    call(CUBE, 1, -2, 1),
    errors=[(RuntimeError, call(CUBE, 1, 2, 2)), (IndexError, call(CUBE, 1, 5, 0))],
)
view("split", pieces, call(CUBE, 3, 2), call(CUBE, [1, 0, 2], 1), errors=[(RuntimeError, call(CUBE, [1, 2]))])
view("Tensor.split", pieces, call(CUBE, 1))
view("split_with_sizes", pieces, call(CUBE, [3, 1], -1))
view(
    "chunk",
    lambda x, count, dim: pieces(x, -(-x.shape[dim] // count), dim),
    call(CUBE, 2, 1),
    call(CUBE, 3, 2),
)
view(
    "unbind",
    lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    call(CUBE),
    call(CUBE, -1),
    errors=[(IndexError, call(data()))],
)
view("diagonal", np.diagonal, call(data(3, 4)), call(CUBE, -1, 2, 0), call(CUBE, 5, 1, 2))
view(
    "Tensor.unfold",
    lambda x, dim, size, step: sliding_window_view(x, size, dim).take(
        range(0, x.shape[dim] - size + 1, step), dim
    ),
    call(data(2, 9), 1, 4, 2),
    call(data(7, 2), 0, 2, 3),
    call(data(6), 0, 5, 1),
    errors=[(RuntimeError, call(CUBE, 0, 3, 1))],
)

STRIDED = (call(CUBE, (3, 4), (2, 3), 1), call(CUBE, (3, 2, 2), (0, 1, 1)), call(CUBE, (0,), (1,)))
OUTSIDE = [
    (RuntimeError, call(CUBE, (25,), (1,))),
    (RuntimeError, call(CUBE, (2,), (-1,), 3)),
    (RuntimeError, call(CUBE, (3,), (1 << 62,))),
]
view("as_strided", strided, *STRIDED, errors=OUTSIDE, layouts=False)
entry("as_strided_", strided, *STRIDED, errors=OUTSIDE, layouts=False, writes=True)
entry(
    "Tensor.resize_",
    lambda x, *size: x.ravel()[: np.prod(size)].reshape(size),
    call(CUBE, 5, 2),
    layouts=False,
    writes=True,
    errors=[(RuntimeError, call(CUBE, -1)), (RuntimeError, call(CUBE, 1 << 40, 1 << 20))],
)
entry(
    "resize_as_",
    lambda x, y: x.ravel()[: y.size].reshape(y.shape),
    call(CUBE, data(3, 2)),
    layouts=False,
    writes=True,
)
entry(
    "Tensor.set_",
    lambda x, y, offset=0, size=None, stride=None: strided(y, size, stride, offset) if size else y,
    call(data(2), CUBE),
    call(data(2), CUBE, 2, (2, 2), (5, 1)),
    layouts=False,
    writes=True,
    errors=[(RuntimeError, call(data(2), CUBE, -1, (2,), (1,))), (RuntimeError, call(data(2), np.arange(3)))],
)
entry("Tensor.is_set_to", lambda x, y: False, call(CUBE, CUBE))

view("conj", np.conj, call(CUBE))
view("real", np.real, call(CUBE))
view("imag", np.imag, call(CUBE), dtypes=COMPLEX, errors=[(RuntimeError, call(CUBE))])
view("resolve_conj", lambda x: x, call(CUBE))
view("resolve_neg", lambda x: x, call(CUBE))
entry("conj_physical", np.conj, call(CUBE), dtypes=COMPLEX)
view("view_as_real", lambda x: np.stack([x.real, x.imag], -1), call(CUBE), call(data()), dtypes=COMPLEX)
view(
    "view_as_complex",
    lambda x: x[..., 0] + 1j * x[..., 1],
    call(data(3, 2)),
    dtypes=("float64", "float32"),
    layouts=False,
    errors=[(RuntimeError, call(CUBE))],
)

entry(
    "clone",
    lambda x, **_: x,
    call(CUBE),
    call(data(2, 3, 4, 5), memory_format=penlight.channels_last),
    call(data(70, 130)),
    dtypes=ALL,
    errors=[(RuntimeError, call(CUBE, memory_format=penlight.channels_last))],
)
view("Tensor.contiguous", lambda x: x, call(CUBE), call(data(3, 67, 35)))
view("detach", lambda x: x, call(data(2, 3, grad=False)))
view("Tensor.cpu", lambda x: x, call(CUBE), meta=False)
entry(
    "Tensor.to",
    lambda x, *_, **__: x,
    call(CUBE, penlight.float64),
    call(CUBE, dtype=penlight.complex128, copy=True),
    view=None,
    errors=[
        (RuntimeError, call(CUBE, "xpu")),
        (RuntimeError, call(CUBE, "nowhere")),
        (TypeError, call(CUBE, "cpu", 3)),
    ],
)
entry("Tensor.type_as", lambda x, y: x, call(CUBE, np.zeros(1)), view=None)
entry(
    "Tensor.copy_",
    lambda x, y: np.broadcast_to(y, x.shape),
    call(CUBE, data(3, 1)),
    call(data(70, 67), data(70, 67)),
    dtypes=ALL,
    writes=True,
    errors=[(RuntimeError, call(data(3), data(2, 3)))],
)
entry(
    "fill_",
    np.full_like,
    call(CUBE, 3),
    call(CUBE, data()),
    dtypes=ALL,
    writes=True,
    errors=[(RuntimeError, call(CUBE, data(4))), (RuntimeError, call(np.zeros(2, np.int8), 300))],
)
entry("fill", np.full_like, call(CUBE, 3), call(CUBE, data()), dtypes=ALL)
entry("zero_", np.zeros_like, call(CUBE), dtypes=ALL, writes=True)

# Small whole numbers survive every cast.
CASTS = {
    "bool": bool,
    "byte": np.uint8,
    "char": np.int8,
    "short": np.int16,
    "int": np.int32,
    "long": np.int64,
}
CASTS |= dict.fromkeys(["half", "bfloat16", "float", "double"], float) | dict.fromkeys(
    ["cfloat", "cdouble"], complex
)
for name, kind in CASTS.items():
    whole = [
        call(np.arange(70).reshape(2, 35).astype(source))
        for source in (np.float32, np.int64, np.uint8, np.float16, bool)
    ]
    entry(f"Tensor.{name}", lambda x, kind=kind: x.astype(kind), *whole, dtypes=("float32",), view=None)
