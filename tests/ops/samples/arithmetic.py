import numpy as np

from tests.ops.samples.elementwise import COMPLEX, INTEGERS, TRUTHS, binary, unary
from tests.ops.table import ALL, INEXACT, NUMBERS, call, data, entry

POSITIVE = {"low": 0.6}
SCALED = (call(data(70), 3), call(data(4), data(4), alpha=3))
FRACTIONAL_SCALE = (RuntimeError, call(INTEGERS, INTEGERS, alpha=0.5))
LOGIC = (RuntimeError, call(TRUTHS, TRUTHS))

binary("add", lambda a, b, alpha=1: a + alpha * b, *SCALED, dtypes=ALL, errors=[FRACTIONAL_SCALE])
binary("sub", lambda a, b, alpha=1: a - alpha * b, *SCALED, dtypes=ALL, errors=[FRACTIONAL_SCALE, LOGIC])
binary("rsub", lambda a, b, alpha=1: b - alpha * a, *SCALED, dtypes=ALL, errors=[FRACTIONAL_SCALE, LOGIC])
binary("mul", np.multiply, call(data(70), 3), dtypes=(*ALL, "bool"))
binary("true_divide", np.true_divide, call(2, data(5, low=0.5)), second=POSITIVE, dtypes=ALL)
unary("neg", np.negative, errors=[(RuntimeError, call(TRUTHS))])
unary("positive", np.positive, errors=[(RuntimeError, call(TRUTHS))], view=True)

TRIPLES = (call(data(3, 7), data(7), data(3, 1, low=0.5)), call(data(), data(4), data(4, low=0.5), value=-3))
BAD_TRIPLES = [
    (RuntimeError, call(data(3), data(4), data(3))),
    (RuntimeError, call(data(3), data(3), data(3), value=1j)),
]
entry("addcmul", lambda x, a, b, value=1: x + value * a * b, *TRIPLES, dtypes=ALL, errors=BAD_TRIPLES)
entry(
    "addcdiv",
    lambda x, a, b, value=1: x + value * a / b,
    *TRIPLES,
    dtypes=INEXACT,
    errors=[*BAD_TRIPLES, (RuntimeError, call(INTEGERS, INTEGERS, INTEGERS))],
)
entry(
    "lerp",
    lambda start, end, weight: start + weight * (end - start),
    call(data(3, 7), data(7), data(3, 1)),
    call(data(4), data(4), 0.3),
    call(data(4), data(), 0.9),
    dtypes=INEXACT,
    errors=[(RuntimeError, call(data(3), np.ones(3), 0.5)), (RuntimeError, call(INTEGERS, INTEGERS, 0.5))],
)

# Quotients and remainders. The numbers are away from the steps, where rounding decides.
UNDIVIDABLE = [(RuntimeError, call(INTEGERS, INTEGERS)), (RuntimeError, call(COMPLEX, COMPLEX))]
STEPPED = {"second": POSITIVE, "dtypes": ("float64", "float32", "int64"), "errors": UNDIVIDABLE}
NEGATIVE_DIVISOR = (call(data(9), -3), call(data(9, low=-9, high=9), data(9, low=-3, high=-1)))


def div(a, b, rounding_mode=None):
    return {None: np.positive, "floor": np.floor, "trunc": np.trunc}[rounding_mode](a / b)


binary(
    "div",
    div,
    *[call(data(9), data(9, low=-1.5, high=-0.5), rounding_mode=mode) for mode in ("floor", "trunc")],
    second=POSITIVE,
    dtypes=STEPPED["dtypes"],
    errors=[
        (RuntimeError, call(data(3), 2, rounding_mode="up")),
        (RuntimeError, call(INTEGERS, 0, rounding_mode="trunc")),
    ],
)
binary("floor_divide", np.floor_divide, *NEGATIVE_DIVISOR, **STEPPED)
binary("remainder", np.remainder, *NEGATIVE_DIVISOR, call(7, data(5, low=1)), **STEPPED)
binary("fmod", np.fmod, *NEGATIVE_DIVISOR, **STEPPED)
unary("reciprocal", lambda x: 1 / x, low=0.3)

WIDE = {"low": -30, "high": 30}
for name in ("gcd", "lcm"):
    errors = [(RuntimeError, call(data(3), data(3)))]
    binary(name, getattr(np, name), first=WIDE, second=WIDE, dtypes=("int64", "int16"), errors=errors)

# Powers and roots
unary("sqrt", np.sqrt, low=0.1)
unary("rsqrt", lambda x: 1 / np.sqrt(x), low=0.1)
unary("square", np.square)
POWERS = [call(data(9, low=0.2), exponent) for exponent in (0, 1, 2, 3, 0.5, -0.5, 1.5, -2.0, 2.7)]
binary(
    "pow",
    lambda a, b: np.power(a, b),
    *POWERS,
    call(2.5, data(9)),
    first=POSITIVE,
    second={"low": 0},
    dtypes=ALL,
    errors=[(RuntimeError, call(INTEGERS, -1)), (TypeError, call(2, 3))],
)
binary("float_power", np.float_power, call(data(5), 2), call(2, data(5)), first=POSITIVE, dtypes=ALL)
entry(
    "Tensor.float_power_",
    np.float_power,
    call(data(3, 4, low=0.5), data(4)),
    dtypes=("float64", "complex128"),
    errors=[(RuntimeError, call(data(3), 2))],
    writes=True,
)
binary("hypot", np.hypot, errors=[(RuntimeError, call(INTEGERS, INTEGERS))])
binary(
    "ldexp",
    lambda x, power: x * 2.0**power,
    call(data(3), np.array([-3, 0, 5])),
    call(np.array([1e-300, 1e300]), np.array([1030, -1030]) // 2),
    dtypes=NUMBERS,
)
entry("frexp", np.frexp, call(data(3, 7)), call(data()), errors=[(RuntimeError, call(INTEGERS))])
