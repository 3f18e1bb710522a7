"""Exponentials, logarithms, trigonometry, signs and rounding."""

import numpy as np
from scipy import special

from tests.ops.samples.elementwise import COMPLEX, INTEGERS, SPECIAL, TRUTHS, binary, unary
from tests.ops.table import INEXACT, NUMBERS, REAL, call, data

POSITIVE = {"low": 0.2}
ALL_PAIRS = call(SPECIAL[:, None], SPECIAL)
NO_COMPLEX = [(RuntimeError, call(COMPLEX, COMPLEX))]
NO_INTEGERS = [(RuntimeError, call(INTEGERS, INTEGERS))]

for name in ("exp", "exp2", "expm1", "sin", "cos", "sinh", "cosh", "tanh"):
    unary(name, getattr(np, name))
for name in ("log", "log2", "log10", "log1p"):
    unary(name, getattr(np, name), low=0.1)
for name in ("asin", "acos", "atanh"):
    unary(name, getattr(np, name), low=-0.9, high=0.9)
unary("tan", np.tan, low=-1.2, high=1.2)
unary("atan", np.atan)
unary("asinh", np.asinh)
unary("acosh", np.acosh, low=1.1, high=4)
unary("sinc", np.sinc, call(data(9, low=-0.005, high=0.005)))
unary("deg2rad", np.deg2rad, real=True)
unary("rad2deg", np.rad2deg, real=True)
binary("atan2", np.atan2, ALL_PAIRS, dtypes=NUMBERS, errors=NO_COMPLEX)

unary("sigmoid", lambda x: (1 + np.tanh(x / 2)) / 2)
unary(
    "logit",
    lambda x, eps=None: special.logit(x if eps is None else np.clip(x, eps, 1 - eps)),
    call(data(9, low=-0.5, high=1.5), 0.25),
    low=0.05,
    high=0.95,
    real=True,
)
unary("special.entr", special.entr, low=0.1, real=True)
binary(
    "logaddexp",
    lambda a, b: np.log(np.exp(a) + np.exp(b)),
    ALL_PAIRS,
    first={"low": -1, "high": 1},
    second={"low": -1, "high": 1},
    dtypes=INEXACT,
    errors=NO_INTEGERS,
)
binary("logaddexp2", lambda a, b: np.log2(2**a + 2**b), ALL_PAIRS, errors=NO_INTEGERS)
for name, oracle in {"xlogy": special.xlogy, "special.xlog1py": special.xlog1py}.items():
    mixed = (call(2, data(5, low=0.2)), call(data(5), 3), ALL_PAIRS)
    errors = [*NO_COMPLEX, (TypeError, call(2, 3))]
    binary(name, oracle, *mixed, second=POSITIVE, dtypes=NUMBERS, errors=errors)

# Signs and phases
unary("abs", np.abs, errors=[(RuntimeError, call(TRUTHS))])
unary("sign", lambda x: np.nan_to_num(np.sign(x)), real=True)
unary("sgn", lambda x: np.nan_to_num(np.sign(x)))
unary("angle", np.angle, call(np.array([np.nan, -np.inf, 0.0])), special=False)
binary("copysign", np.copysign, call(data(5), -0.0), ALL_PAIRS, dtypes=NUMBERS, errors=NO_COMPLEX)
binary(
    "heaviside",
    np.heaviside,
    call(SPECIAL[:-1, None], SPECIAL),
    first={"grad": False},
    second={"grad": False},
    dtypes=NUMBERS,
    errors=[*NO_COMPLEX, (RuntimeError, call(data(3), INTEGERS))],
)
PARTS = {
    "dtypes": ("float64", "float32"),
    "errors": [*NO_INTEGERS, (RuntimeError, call(data(3), np.ones(3)))],
}
binary("complex", lambda real, imag: real + 1j * imag, **PARTS)
binary("polar", lambda size, angle: size * np.exp(1j * angle), **PARTS)

# Rounding
HALFWAY = call(np.array([-2.5, -0.5, 0.5, 1.5, 2**23 + 1], "float32"))
for name in ("floor", "ceil", "trunc"):
    unary(name, getattr(np, name), HALFWAY, real=True, errors=[(RuntimeError, call(TRUTHS))])
unary(
    "round",
    np.round,
    HALFWAY,
    call(data(9), decimals=1),
    call(data(9, low=-90, high=90), decimals=-1),
    real=True,
    dtypes=REAL,
)
unary("frac", lambda x: x - np.trunc(x), real=True, dtypes=REAL, errors=[(RuntimeError, call(INTEGERS))])
binary("nextafter", np.nextafter, ALL_PAIRS, errors=NO_INTEGERS)
