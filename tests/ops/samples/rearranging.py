import numpy as np

from tests.ops.table import ALL, call, data, entry

CUBE = data(2, 3, 4)
MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def moves(name, oracle, *calls, **options):
    entry(name, oracle, *calls, **{"dtypes": ALL} | options)


def padded(x, pad, mode="constant", value=0):
    amounts = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2]))[::-1]
    options = {"constant_values": value} if mode == "constant" else {}
    grown = np.pad(x, np.maximum(amounts, 0), MODES[mode], **options)
    return grown[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in amounts)]


def shuffled_pixels(x, r):
    result = np.empty((*x.shape[:-3], x.shape[-3] // r**2, x.shape[-2] * r, x.shape[-1] * r), x.dtype)
    for row, column in np.ndindex(r, r):
        result[..., row::r, column::r] = x[..., row * r + column :: r * r, :, :]
    return result


def unshuffled_pixels(x, r):
    planes = np.stack([x[..., row::r, column::r] for row, column in np.ndindex(r, r)], -3)
    return planes.reshape(*x.shape[:-3], -1, *planes.shape[-2:])


moves(
    "constant_pad_nd",
    lambda x, pad, value=0: padded(x, pad, value=value),
    call(CUBE, (1, 2), 3),
    call(CUBE, (-1, 2, 0, -2, 1, 0)),
    call(data(0, 2), (0, 0, 1, 1)),
    errors=[(RuntimeError, call(CUBE, (1,))), (RuntimeError, call(CUBE, (-3, -2)))],
)
moves(
    "nn.functional.pad",
    padded,
    call(data(1, 2, 3, 2), (1, 1, 2, 0), value=-1),
    *(call(CUBE, (3, 1), mode) for mode in ("reflect", "replicate", "circular")),
    *(call(CUBE, (1, 0, 2, 2), mode) for mode in ("reflect", "replicate", "circular")),
    call(CUBE, (-1, 2), "replicate"),
    call(data(1, 1, 2, 2, 2), (1,) * 6, "reflect"),
    errors=[
        (RuntimeError, call(CUBE, (4, 0), "reflect")),
        (RuntimeError, call(CUBE, (5, 0), "circular")),
        (RuntimeError, call(CUBE, (1, 1), "replicate", 2.0)),
        (NotImplementedError, call(data(3), (1, 1), "reflect")),
        (NotImplementedError, call(CUBE, (1, 1), "mirror")),
    ],
)

moves(
    "flip",
    np.flip,
    call(CUBE, (0, -1)),
    call(CUBE, [1]),
    call(CUBE, ()),
    call(data(0, 2), (0,)),
    errors=[(RuntimeError, call(CUBE, (0, 0))), (IndexError, call(CUBE, (3,)))],
)
moves("flipud", np.flipud, call(CUBE), errors=[(RuntimeError, call(data()))])
moves("fliplr", np.fliplr, call(CUBE), errors=[(RuntimeError, call(data(3)))])
moves(
    "rot90",
    np.rot90,
    *(call(CUBE, k, (2, 0)) for k in (-1, 0, 1, 2)),
    errors=[(RuntimeError, call(CUBE, 1, (0, 0))), (RuntimeError, call(CUBE, 1, (0, 3)))],
)
moves(
    "roll",
    np.roll,
    call(CUBE, 5),
    call(CUBE, (1, -6), (1, -1)),
    call(CUBE, 3, 1),
    call(data(0, 2), 1, 0),
    errors=[(RuntimeError, call(CUBE, (1, 1), 0)), (IndexError, call(CUBE, 1, 3))],
)
moves(
    "Tensor.repeat",
    lambda x, *counts: np.tile(x, counts),
    call(data(2, 3), 2, 1, 2),
    call(data(2), 0),
    call(data(), 1),
    errors=[(RuntimeError, call(CUBE, 2)), (RuntimeError, call(data(2), -1))],
)
moves("tile", np.tile, call(CUBE, (2,)), call(data(2), (2, 3)))
moves(
    "repeat_interleave",
    lambda x, repeats, dim=None, output_size=None: np.repeat(x, repeats, dim),
    call(CUBE, 2),
    call(CUBE, 3, -2),
    call(CUBE, np.array([2, 0, 1]), 1, output_size=3),
    errors=[
        (RuntimeError, call(CUBE, -1)),
        (RuntimeError, call(CUBE, np.array([1, -1]), 0)),
        (RuntimeError, call(CUBE, np.array([1, 1]), 1)),
        (RuntimeError, call(CUBE, np.array([1, 1]), 0, output_size=3)),
    ],
)
moves("pixel_shuffle", shuffled_pixels, call(data(2, 8, 1, 3), 2), errors=[(RuntimeError, call(CUBE, 2))])
moves("pixel_unshuffle", unshuffled_pixels, call(data(2, 4, 6), 2), errors=[(RuntimeError, call(CUBE, 2))])
moves(
    "channel_shuffle",
    lambda x, groups: x[:, np.arange(x.shape[1]).reshape(groups, -1).T.ravel()],
    call(data(2, 6, 2), 2),
    errors=[(RuntimeError, call(CUBE, 2))],
)
