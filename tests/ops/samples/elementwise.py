"""What the samples of all elementwise ops have in common."""

import numpy as np

from tests.ops.table import NUMBERS, call, data, entry

MISMATCH = (RuntimeError, call(data(3), data(4)))
INF, NAN = np.inf, np.nan
SPECIAL = np.array([-INF, -1, -0.0, 0, 1, INF, NAN])
INTEGERS, TRUTHS, COMPLEX = np.arange(3), np.array([True, False]), np.array([1j, 2])


def pairs(first=None, second=None):
    """Two operands that broadcast. Each dict is the range of one."""
    first, second = first or {}, second or {}
    return (
        call(data(3, 7, **first), data(3, 7, **second)),
        call(data(2, 1, 5, **first), data(3, 1, **second)),
        call(data(**first), data(0, 2, **second)),
    )


def unary(name, oracle, *more, low=-2.0, high=2.0, special=True, real=False, **options):
    """An entry for a function of one tensor. A `real` one refuses complex numbers."""
    calls = [call(data(3, 7, low=low, high=high)), call(data(low=low, high=high)), *more]
    options.setdefault("dtypes", NUMBERS if real else (*NUMBERS, "complex128"))
    errors = [(TypeError, call(1.5)), *options.pop("errors", [])]
    errors += [(RuntimeError, call(COMPLEX))] * real
    entry(name, oracle, *calls, *[call(SPECIAL)] * special, errors=errors, **options)


def binary(name, oracle, *more, first=None, second=None, errors=(), **options):
    """An entry for a function of two tensors."""
    entry(name, oracle, *pairs(first, second), *more, errors=[MISMATCH, *errors], **options)
