"""Factories, tensors from data, and questions about tensors."""

import numpy as np

import penlight
from tests.ops.table import ALL, call, data, entry

ONCE = {"dtypes": ("float32",)}  # for an op that takes no tensor
NEGATIVE = (RuntimeError, call((2, -1)))


def fixed(*shape):
    return data(*shape, grad=False)


def without_dtype(function):
    return lambda *args, dtype=None, **options: function(*args, **options)


def factories(name, make, *value):
    sizes = [call((2, 3), *value), call((), *value), call((0, 2), *value, dtype=penlight.int8)]
    bad = [(RuntimeError, call((2, -1), *value)), (TypeError, call((2.0,), *value))]
    entry(name, without_dtype(make), *sizes, errors=bad, **ONCE)
    entry(
        f"{name}_like",
        lambda x, *value, dtype=None: make(x.shape, *value),
        call(data(2, 3), *value),
        call(data(), *value, dtype=penlight.int32),
        errors=[(RuntimeError, call(data(2), *value, memory_format=penlight.channels_last))],
    )
    entry(
        f"Tensor.new_{name}",
        lambda x, size, *value: make(size, *value),
        call(data(2), (3, 4), *value),
        errors=[(RuntimeError, call(data(2), (-1,), *value))],
    )


factories("zeros", np.zeros)
factories("ones", np.ones)
factories("full", np.full, 3)
entry("scalar_tensor", np.array, call(2.5), call(2), errors=[(RuntimeError, call(1j))], **ONCE)

# Uninitialised memory differs from call to call, so only empty results can be compared here.
# tests/tensor/test_creation.py tests the geometry of others.
entry("empty", np.zeros, call((2, 0)), errors=[NEGATIVE], **ONCE)
entry("empty_like", np.zeros_like, call(data(2, 0)), errors=[(TypeError, call((2, 3)))])
for name, order in {"empty_strided": (1, 2), "empty_permuted": (1, 0)}.items():
    errors = [(RuntimeError, call((2, 3), (1,))), (RuntimeError, call((2, 3), (1, -2)))]
    entry(name, lambda size, order: np.zeros(size), call((2, 0), order), errors=errors, **ONCE)
for name, *strides in [("new_empty",), ("new_empty_strided", (1, 2))]:
    errors = [(RuntimeError, call(data(2), (2, -1), *strides))]
    entry(
        f"Tensor.{name}", lambda x, size, *_: np.zeros(size), call(data(2), (2, 0), *strides), errors=errors
    )

entry(
    "arange",
    without_dtype(np.arange),
    call(5),
    call(2, 2),
    call(9, -4, -3),
    call(-1, 1, 0.3),
    call(2**60, 2**60 + 3),
    call(70, dtype=penlight.float16),
    errors=[(RuntimeError, call(*bounds)) for bounds in [(0, 5, 0), (0, 5, -1), (0, np.inf), (np.nan,)]],
    **ONCE,
)
entry(
    "range",
    lambda start, end, step=1: np.arange(start, end + step / 2, step),
    call(1, 4),
    call(1, -1, -0.5),
    errors=[(RuntimeError, call(0, 5, -1))],
    **ONCE,
)
SPACED = (call(-1, 2, 7), call(2, -1.5, 4), call(1, 2, 1), call(1, 2, 0), call(1j, 2, 3))
BAD_SPACED = [
    (RuntimeError, call(0, 1, -1)),
    (RuntimeError, call(data(2), 1, 3)),
    (TypeError, call(0, 1, 2.5)),
]
entry("linspace", np.linspace, *SPACED, errors=BAD_SPACED, **ONCE)
entry("logspace", np.logspace, *SPACED, call(0, 5, 6, base=2.0), errors=BAD_SPACED, **ONCE)
entry("eye", np.eye, call(3), call(2, 4), call(3, 1), call(0), errors=[(RuntimeError, call(-1))], **ONCE)
for name in ("tril_indices", "triu_indices"):
    entry(
        name,
        lambda rows, columns, offset=0, name=name: np.array(getattr(np, name)(rows, offset, columns)),
        *[call(*args) for args in [(3, 3), (2, 5, 1), (5, 2, -2), (2, 2, 9), (2, 2, -9), (0, 3)]],
        errors=[(RuntimeError, call(-1, 2))],
        **ONCE,
    )

NESTED = (call([[1, 2.5], [3, True]]), call(7), call([]), call(range(3)), call((1j, 2)))
RAGGED = [(ValueError, call([[1], [2, 3]])), (TypeError, call("text")), (RuntimeError, call([None]))]
entry("tensor", np.array, *NESTED, call(fixed(2, 3)), errors=RAGGED, **ONCE)
entry("as_tensor", np.array, *NESTED, call(data(2, 3)), errors=RAGGED, view=None)
entry(
    "asarray",
    np.asarray,
    *NESTED,
    call(data(2, 3), copy=True),
    errors=[(ValueError, call([[1], [2, 3]])), (ValueError, call([1], copy=False))],
)
for name in ("new_tensor", "new"):
    entry(
        f"Tensor.{name}",
        lambda x, values: np.array(values),
        call(data(2), [[1, 2], [3, 4]]),
        dtypes=ALL,
        errors=[(ValueError, call(data(2), [[1], [2, 3]]))],
    )
entry(
    "from_file",
    lambda filename, size, dtype: np.fromfile(filename, "int16", size),
    call(__file__, size=5, dtype=penlight.int16),
    errors=[
        (RuntimeError, call(__file__, size=10**9)),
        (RuntimeError, call(__file__, size=-1)),
        (RuntimeError, call(__file__ + ".absent", size=1)),
    ],
    meta=False,
    **ONCE,
)
entry(
    "frombuffer",
    lambda buffer, dtype, **options: np.frombuffer(buffer, "int16", **options),
    call(bytearray(range(8)), dtype=penlight.int16),
    call(bytearray(range(9)), dtype=penlight.int16, count=2, offset=3),
    errors=[
        (ValueError, call(bytearray(3), dtype=penlight.int16)),
        (ValueError, call(bytearray(4), dtype=penlight.int16, count=3)),
        (ValueError, call(bytearray(4), dtype=penlight.int16, offset=-2)),
    ],
    meta=False,
    **ONCE,
)

QUESTIONS = {
    "numel": np.size,
    "is_floating_point": lambda x: x.dtype.kind == "f",
    "is_complex": np.iscomplexobj,
    "is_signed": lambda x: x.dtype.kind in "ifc",
    **dict.fromkeys(("is_conj", "is_neg", "is_inference", "Tensor.is_pinned"), lambda x: False),
}
for name, oracle in QUESTIONS.items():
    entry(name, oracle, call(fixed(2, 3)), dtypes=(*ALL, "bool"), errors=[(TypeError, call([1]))])
entry(
    "is_same_size",
    lambda a, b: a.shape == b.shape,
    call(fixed(2), fixed(2)),
    call(fixed(2), fixed(1, 2)),
    errors=[(TypeError, call(data(2), 2))],
)
entry(
    "is_nonzero",
    bool,
    call(fixed(1, 1)),
    call(np.zeros(())),
    errors=[(RuntimeError, call(data(2)))],
    meta=False,
)

# tests/parity compares these over all pairs of dtypes.
entry(
    "result_type",
    lambda a, b: penlight.float32 if isinstance(b, float) else penlight.int8,
    call(np.zeros(2, "int8"), 1.5),
    call(np.zeros(2, "int8"), np.array(1000)),
    errors=[(TypeError, call(data(2), "float32"))],
    **ONCE,
)
entry(
    "promote_types",
    lambda a, b: getattr(penlight, np.promote_types(str(a)[6:], str(b)[6:]).name),
    call(penlight.int8, penlight.uint8),
    call(penlight.float64, penlight.complex64),
    errors=[(TypeError, call(penlight.int8, "uint8"))],
    **ONCE,
)
entry(
    "can_cast",
    lambda a, b: np.can_cast(str(a)[6:], str(b)[6:], "same_kind"),
    call(penlight.float64, penlight.float16),
    call(penlight.float32, penlight.int64),
    errors=[(TypeError, call(penlight.int8, "uint8"))],
    **ONCE,
)
entry(
    "Tensor.type",
    lambda x, kind: x,
    call(data(2, 3), penlight.float64),
    call(data(2, 3), "torch.DoubleTensor"),
    dtypes=("float32",),
    errors=[(ValueError, call(data(2), "torch.Double")), (TypeError, call(data(2), 5))],
    meta=False,
)
