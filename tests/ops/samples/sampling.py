"""Random ops. Each result is checked for its range; tests/tensor/test_draws.py tests the spread."""

import numpy as np

import penlight
from tests.ops.table import INEXACT, NUMBERS, REAL, call, data, entry

INTEGERS = np.arange(3)
ONCE = ("float32",)


def within(low, high, whole=False):
    """Checks for several different values in [low, high], in the shape of the first array or tuple."""

    def check(result, *args, **options):
        like = next(arg for arg in args if isinstance(arg, tuple | np.ndarray))
        assert result.shape == getattr(like, "shape", like)
        parts = np.stack([result.real, result.imag]) if np.iscomplexobj(result) else result
        assert low <= parts.min() < parts.max() <= high
        assert (parts == parts.round()).all() == whole

    return check


def sampler(name, check, *calls, errors, dtypes=REAL, **options):
    errors = [error if isinstance(error, tuple) else (RuntimeError, error) for error in errors]
    entry(name, check, *calls, errors=errors, dtypes=dtypes, random=True, **options)


def fill(name, check, *arguments, bad, dtypes=REAL):
    errors = [call(data(3), *args) for args in bad]
    errors += [(TypeError, call(data(3), *arguments, generator=0))]
    sampler(f"Tensor.{name}", check, call(data(3, 7), *arguments), errors=errors, dtypes=dtypes, writes=True)


fill("uniform_", within(-3, -1), -3, -1, bad=[(1, 0), (0, 1e39)], dtypes=INEXACT)
fill("normal_", within(8, 12), 10, 0.5, bad=[(0, -1)], dtypes=INEXACT)
fill("random_", within(-3, 4, whole=True), -3, 5, bad=[(3, 3), (0,)], dtypes=NUMBERS)
fill("bernoulli_", within(0, 1, whole=True), 0.4, bad=[(1.5,), (data(3),)], dtypes=NUMBERS)
fill("exponential_", within(0, 0.1), 100, bad=[(0,)])
fill("geometric_", within(1, 20, whole=True), 0.5, bad=[(0,), (1,)], dtypes=NUMBERS)
fill("cauchy_", within(-9, 11), 1, 0.01, bad=[(0, 0)])
fill("log_normal_", within(1, 8), 1, 0.2, bad=[(0, 0)])

for name, check in {"rand": within(0, 1), "randn": within(-4, 4)}.items():
    errors = [call((2, -1)), call((2,), dtype=penlight.int64)]
    sampler(name, check, call((3, 7)), call((5,), dtype=penlight.float64), errors=errors, dtypes=ONCE)
    sampler(f"{name}_like", check, call(data(3, 7)), errors=[call(INTEGERS)], dtypes=INEXACT)
sampler(
    "randint",
    within(0, 4, whole=True),
    call(5, (3, 7)),
    call(2, 4, (9,), dtype=penlight.float32),
    errors=[call(3, 3, (2,)), call(300, (2,), dtype=penlight.uint8), (TypeError, call(3, 5))],
    dtypes=ONCE,
)
sampler(
    "randint_like",
    within(0, 4, whole=True),
    call(data(3, 7), 5),
    call(data(9), 2, 4),
    errors=[call(data(3), 0), (TypeError, call(data(3)))],
    dtypes=NUMBERS,
)
sampler(
    "randperm",
    lambda result, n, **options: np.testing.assert_array_equal(np.sort(result), np.arange(n)),
    call(20),
    call(0),
    call(256, dtype=penlight.uint8),
    errors=[call(-1), call(257, dtype=penlight.uint8)],
    dtypes=ONCE,
)

# A sample's gradient with respect to these parameters is zero by convention, not by its slope.
MEANS, SPREADS = data(3, 7, low=9, high=11, grad=False), data(3, 7, low=0.1, high=0.5, grad=False)
sampler(
    "normal",
    within(7, 13),
    call(MEANS, SPREADS),
    call(MEANS, 0.5),
    call(10, SPREADS),
    call(10, 0.5, (3, 7)),
    errors=[call(data(3), -1), call(data(3), data(3)), call(data(4), SPREADS), (TypeError, call(0, 1))],
)
sampler("bernoulli", within(0, 1, whole=True), call(SPREADS), call(MEANS, 0.5), errors=[call(data(3))])
sampler("poisson", within(0, 30, whole=True), call(MEANS), errors=[call(data(3)), call(INTEGERS)])
sampler(
    "binomial",
    within(0, 9, whole=True),
    call(np.full((3, 7), 9.0), np.linspace(0.1, 0.9, 7)),
    dtypes=ONCE,
    errors=[(ValueError, call(INTEGERS, data(3))), call(data(3), data(4)), call(np.ones(3), data(3))],
)


def check_choices(result, weights, count, replacement=False):
    assert result.shape == (*weights.shape[:-1], count)
    assert (np.take_along_axis(weights, result, -1) > 0).all()
    assert replacement or (np.diff(np.sort(result)) > 0).all()


sampler(
    "multinomial",
    check_choices,
    call(data(3, 7, low=0.1), 5),
    call(SPREADS, 9, True),
    call(np.array([1.0, 0, 0, 2, 0]), 20, replacement=True),
    errors=[call(SPREADS, 8), call(SPREADS, 0), call(data(5), 1), call(np.zeros(3), 1), call(data(), 1)],
)
