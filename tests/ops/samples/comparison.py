import numpy as np

from tests.ops.samples.elementwise import COMPLEX, INTEGERS, MISMATCH, SPECIAL, TRUTHS, binary, unary
from tests.ops.table import ALL, NUMBERS, REAL, call, data, entry, mask

ALL_PAIRS = call(SPECIAL[:, None], SPECIAL)
UNORDERED = (RuntimeError, call(COMPLEX, COMPLEX))
NUMBER_FIRST = (TypeError, call(2, data(3)))

for name, oracle in {"eq": np.equal, "ne": np.not_equal}.items():
    binary(name, oracle, ALL_PAIRS, call(data(9), 1), dtypes=(*ALL, "bool"), errors=[NUMBER_FIRST])
for name, oracle in {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}.items():
    errors = [UNORDERED, NUMBER_FIRST]
    binary(name, oracle, ALL_PAIRS, call(data(9), 0.5), dtypes=(*NUMBERS, "bool"), errors=errors)
for name in ("isnan", "isinf", "isfinite", "isreal"):
    unary(name, getattr(np, name), call(COMPLEX))
for name in ("isposinf", "isneginf", "signbit"):
    unary(name, getattr(np, name), real=True)

NEAR = (
    call(data(3, 4), data(4), 0.25, 0.5),
    call(np.array([1.0, 1e-9, 1e9]), np.array([1 + 1e-6, 0, 1e9 + 1])),
    ALL_PAIRS,
    call(SPECIAL, SPECIAL, equal_nan=True),
)
NOT_NEAR = [MISMATCH, (RuntimeError, call(data(3), INTEGERS)), (RuntimeError, call(data(3), data(3), -1.0))]
entry("isclose", np.isclose, *NEAR, dtypes=ALL, errors=NOT_NEAR)
entry("allclose", np.allclose, *NEAR, dtypes=ALL, errors=NOT_NEAR, meta=False)
entry(
    "equal",
    np.array_equal,
    call(data(3), data(3)),
    call(data(3), data(1, 3)),
    call(INTEGERS, np.arange(3.0)),
    call(SPECIAL, SPECIAL),
    errors=[(TypeError, call(data(3), 1))],
    meta=False,
)

NO_MASK = (RuntimeError, call(data(3), data(3), data(3)))
entry(
    "where",
    np.where,
    call(mask(3, 7), data(3, 7), data(7)),
    call(mask(3, 1), data(4), 2),
    call(mask(5), -1.5, data()),
    dtypes=(*ALL, "bool"),
    errors=[NO_MASK, (RuntimeError, call(mask(3), data(4), 0)), (TypeError, call(mask(3), data(3)))],
)
entry(
    "Tensor.where",
    lambda x, condition, other: np.where(condition, x, other),
    call(data(3, 4), mask(4), data(3, 1)),
    errors=[NO_MASK],
)
entry(
    "masked_fill",
    lambda x, condition, value: np.where(condition, value, x),
    call(data(3, 7), mask(7), -3),
    call(data(3, 4), mask(3, 4), data()),
    call(data(4), mask(2, 4), 1),
    dtypes=ALL,
    errors=[
        (RuntimeError, call(data(3), data(3), 1)),
        (RuntimeError, call(data(3), mask(3), data(3))),
        (RuntimeError, call(data(3), mask(3), 1j)),
        (RuntimeError, call(np.zeros(3, "int8"), mask(3), 200)),
    ],
)

# Bounds
for name in ("maximum", "minimum", "fmax", "fmin"):
    binary(name, getattr(np, name), ALL_PAIRS, dtypes=(*NUMBERS, "bool"), errors=[UNORDERED])
BAD_BOUNDS = [(RuntimeError, call(COMPLEX, 1)), (RuntimeError, call(np.zeros(3, "int8"), 300))]
for name, oracle in {"clamp_min": np.maximum, "clamp_max": np.minimum}.items():
    binary(name, oracle, call(data(9), 0.5), ALL_PAIRS, dtypes=(*NUMBERS, "bool"), errors=BAD_BOUNDS)
entry(
    "clamp",
    lambda x, min=-np.inf, max=np.inf: np.minimum(np.maximum(x, min), max),
    call(data(3, 7), -1, 1),
    call(data(3, 7), data(7), data(3, 1)),
    call(data(9), 1, -1),
    call(data(9), min=0.5),
    call(data(9), max=data(9)),
    call(SPECIAL, -0.5, 0.5),
    dtypes=NUMBERS,
    errors=[MISMATCH, (RuntimeError, call(data(3))), *BAD_BOUNDS],
)
unary(
    "nan_to_num",
    lambda x, *given: np.nan_to_num(x, True, *given),
    call(SPECIAL, 1.0, 2.0, 3.0),
    call(SPECIAL.astype("float64")),
    special=False,
)

# Logic
unary("logical_not", np.logical_not, dtypes=(*ALL, "bool"))
for name in ("logical_and", "logical_or", "logical_xor"):
    errors = [(TypeError, call(TRUTHS, True))]
    binary(name, getattr(np, name), ALL_PAIRS, dtypes=("bool", "int64", *REAL), errors=errors)

BITS = {"dtypes": ("int64", "int8", "bool"), "first": {"low": -50, "high": 50}}
NO_BITS = [(RuntimeError, call(data(3), data(3))), (TypeError, call(2, 3))]
unary("bitwise_not", np.invert, special=False, dtypes=BITS["dtypes"], errors=[(RuntimeError, call(data(3)))])
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    binary(name, getattr(np, name), call(data(9), 6), call(5, data(9)), errors=NO_BITS, **BITS)
for side in ("left", "right"):
    binary(
        f"bitwise_{side}_shift",
        getattr(np, f"{side}_shift"),
        call(data(9), 3),
        call(np.array([5, -5]), np.array([[-1], [64], [63]])),
        second={"low": 0, "high": 3},
        errors=NO_BITS,
        **BITS | {"dtypes": ("int64", "int8")},
    )
