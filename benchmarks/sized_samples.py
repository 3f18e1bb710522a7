"""Samples for every_op.py of the ops whose own cannot be grown, as functions of the count of elements."""

from collections.abc import Callable
from math import isqrt

from tests.ops.table import Call, call, data

WINDOWS = "bartlett blackman cosine exponential gaussian hamming hann kaiser nuttall"


def _cube(count: int) -> tuple[int, ...]:
    return (round(count ** (1 / 3)),) * 3


def _attention(count: int, width: int = 64) -> Call:
    tokens = data(128, count // 128 // width, width)
    projections = (
        data(3 * width, width),
        data(3 * width),
        None,
        None,
        False,
        0.0,
        data(width, width),
        data(width),
    )
    return call(tokens, tokens, tokens, width, 4, *projections, need_weights=False)


_BY_NAMES: dict[str, Callable[[int], Call]] = {
    "zeros ones rand randn randperm arange fft.fftfreq fft.rfftfreq": call,
    "bartlett_window blackman_window hamming_window hann_window kaiser_window": call,
    " ".join(f"signal.windows.{name}" for name in WINDOWS.split()): call,
    "signal.windows.general_cosine": lambda n: call(n, a=[0.5, 0.3, 0.2]),
    "signal.windows.general_hamming": lambda n: call(n, alpha=0.6),
    "full": lambda n: call((n,), 1.5),
    "range": lambda n: call(1, n),
    "randint": lambda n: call(9, (n,)),
    "linspace logspace": lambda n: call(0, 1, n),
    "eye": lambda n: call(isqrt(n)),
    "tril_indices triu_indices": lambda n: call(isqrt(n), isqrt(n)),
    "outer cartesian_prod": lambda n: call(data(isqrt(n)), data(isqrt(n))),
    "diagflat combinations": lambda n: call(data(isqrt(n))),
    "kron": lambda n: call(*[data(isqrt(isqrt(n)), isqrt(isqrt(n)))] * 2),
    "expand_copy": lambda n: call(data(isqrt(n)), (isqrt(n), isqrt(n))),
    "as_strided_scatter": lambda n: call(data(n), data(n // 2), (n // 2,), (2,)),
    "linalg.tensorinv": lambda n: call(data(isqrt(n) // 2, isqrt(n) // 2), 1),
    "linalg.tensorsolve": lambda n: call(data(isqrt(n) // 2, isqrt(n) // 2), data(isqrt(n) // 2)),
    "conv_transpose3d": lambda n: call(data(1, 16, *_cube(n // 16)), data(16, 16, 3, 3, 3)),
    "grid_sampler_3d": lambda n: call(
        data(1, 4, *_cube(n // 4)), data(1, *_cube(n // 4), 3, low=-1, high=1), 0, 0, False
    ),
    "native_group_norm": lambda n: call(data(8, 32, n // 256), data(32), data(32), 8, 32, n // 256, 4, 1e-5),
    "native_layer_norm nn.functional.layer_norm": lambda n: call(
        data(n // 256, 256), (256,), data(256), data(256), 1e-5
    ),
    "nn.functional.affine_grid": lambda n: call(data(8, 2, 3), (8, 3, isqrt(n) // 4, isqrt(n) // 4), False),
    "nn.functional.multi_head_attention_forward": _attention,
}
SIZED = {name: sample for names, sample in _BY_NAMES.items() for name in names.split()}
