"""The elementary functions of csrc/kernels/vector_math.h, in units in the last place."""

import math

import numpy as np
import pytest
from scipy import special

import penlight

MOST_ULPS = 2.5
EXACT = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}
# These are built from the others.
DERIVED_ULPS, WIDENED_ULPS = 6, 0.51
DERIVED = {name: getattr(np, name) for name in ("tan", "asin", "acos", "atan", "sinh", "cosh")}


def arguments():
    """Every magnitude, the usual ranges densely, the zeros of sine and cosine, and the special values."""
    rng = np.random.default_rng(0)
    spread = np.arange(0, 1 << 32, 100003).astype(np.uint32).view(np.float32)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 1e-45, 88.72283, 88.7229, -103.9, 3.4e38, -3.4e38]
    parts = [
        rng.uniform(-4, 4, 20000),
        rng.uniform(-110, 110, 20000),
        np.arange(0, 50000, 7) * np.pi / 2,
        edges,
    ]
    return np.concatenate([spread[np.isfinite(spread)], *parts], dtype=np.float32)


def check(name, oracle, most_ulps, *operands):
    found = getattr(penlight, name)(*map(penlight.from_numpy, operands)).numpy()
    with np.errstate(all="ignore"):
        exact = oracle(*(x.astype(np.float64 if x.itemsize == 4 else np.longdouble) for x in operands))
        rounded = exact.astype(found.dtype)
    ordinary = np.isfinite(rounded) & (exact != 0)
    np.testing.assert_array_equal(found[~ordinary], rounded[~ordinary])
    np.testing.assert_array_equal(np.signbit(found[exact == 0]), np.signbit(exact[exact == 0]))
    with np.errstate(over="ignore"):
        ulps = np.abs(found[ordinary] - exact[ordinary]) / np.spacing(np.abs(rounded[ordinary]))
    assert ulps.max() <= most_ulps


@pytest.mark.parametrize("name", EXACT)
def test_accuracy_and_special_values(name):
    check(name, EXACT[name], MOST_ULPS, arguments())


@pytest.mark.parametrize("name", DERIVED)
def test_derived_functions(name):
    check(name, DERIVED[name], DERIVED_ULPS, arguments())


@pytest.mark.parametrize("name", ["exp2", "log2", "log10", "erfinv"])
def test_functions_that_are_computed_in_float64(name):
    near_one = 1 - np.logspace(-7.3, 0, 2000)
    values = np.concatenate(
        [arguments(), near_one, 2.0 ** np.arange(-149, 128), 10.0 ** np.arange(11)], dtype="f"
    )
    check(name, getattr(np, name, lambda x: np.copysign(special.erfinv(x), x)), WIDENED_ULPS, values)


@pytest.mark.parametrize(
    ("name", "most_ulps"),
    [("atan2", DERIVED_ULPS), ("fmod", 0), ("copysign", 0), ("pow", WIDENED_ULPS), ("hypot", WIDENED_ULPS)],
)
def test_functions_of_pairs(name, most_ulps):
    some = np.concatenate([arguments()[::300], arguments()[-13:]])
    check(name, getattr(np, name), most_ulps, *(grid.ravel() for grid in np.meshgrid(some, some)))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no type here is wider than float64")
@pytest.mark.parametrize("name", ["exp", "exp2", "expm1", "log", "log1p", "tanh", "sigmoid", *DERIVED])
def test_float64(name):
    rng = np.random.default_rng(0)
    spread = rng.integers(0, 1 << 64, 40000, np.uint64).view(np.float64)
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, 1, -1, 5e-324, 709.782712893, 709.7828, -745.13, -745.14]
    parts = [rng.uniform(-reach, reach, 20000) for reach in (1, 4, 45, 750)]
    values = np.concatenate([spread[np.isfinite(spread)], *parts, edges])
    check(name, EXACT.get(name) or getattr(np, name), DERIVED_ULPS if name in DERIVED else MOST_ULPS, values)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="no type here is wider than float64")
@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_pairs_in_float64(name):
    some = np.concatenate(
        [np.random.default_rng(0).uniform(-4, 4, 200), [0, -0.0, np.inf, np.nan, 1e-200, -1e200, 1e308]]
    )
    check(name, getattr(np, name), MOST_ULPS, *(grid.ravel() for grid in np.meshgrid(some, some)))


def test_the_inverse_error_functions():
    x = np.concatenate(
        [np.linspace(-1, 1, 9001), 1 - np.logspace(-16, 0, 999), np.logspace(-300, 0, 99), [2, np.nan]]
    )
    np.testing.assert_allclose(penlight.from_numpy(x).erfinv(), special.erfinv(x), rtol=2e-15)
    p = x.astype("f")
    np.testing.assert_allclose(
        penlight.special.ndtri(penlight.from_numpy(p)), special.ndtri(p.astype("d")), rtol=7e-8
    )


def test_float64_gives_the_familiar_constants():
    assert penlight.tensor([0, 1], dtype=penlight.float64).exp().tolist() == [1, math.e]
    assert penlight.tensor([1, 2, math.e], dtype=penlight.float64).log().tolist() == [0, math.log(2), 1]
    x = penlight.tensor([-1, 1], dtype=penlight.float64)
    assert (x.acos().tolist(), (4 * x.atan()).tolist()) == ([math.pi, 0], [-math.pi, math.pi])
    assert (x * 10).exp2().tolist() == [1 / 1024, 1024] and (3 * x).hypot(4 * x).tolist() == [5, 5]
