"""The loops for Bessel's functions, the incomplete gamma function and float64 powers, at every scale."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import penlight as torch

EDGES = [0, -0.0, -1, np.inf, -np.inf, np.nan, 2, 4]
WAVES = {"j0": (special.jv, 0), "j1": (special.jv, 1), "y0": (special.yv, 0), "y1": (special.yv, 1)}


def points(dtype):
    return np.concatenate([np.logspace(-30, 2.8, 500), np.linspace(0.01, 30, 1001)]).astype(dtype)


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 1e-7), ("float64", 2e-14)])
def test_bessel_functions(dtype, bound):
    x = points(dtype)
    given, x = torch.tensor(x), x.astype(float)
    for name, (general, order) in WAVES.items():
        assert_allclose(getattr(torch.special, f"bessel_{name}")(given), general(order, x), bound, bound / 5)
    for order in (0, 1):
        scaled = getattr(special, f"k{order}e")(x)
        assert_allclose(getattr(torch.special, f"scaled_modified_bessel_k{order}")(given), scaled, bound)
        plain = getattr(torch.special, f"modified_bessel_k{order}")(given)
        assert_allclose(plain, scaled * np.exp(-x), bound, np.finfo(dtype).tiny)
    near = x < 30
    for sign, floor in ((1, np.finfo(dtype).tiny), (-1, bound)):
        expected = special.airy(sign * x[near])[0]
        assert_allclose(torch.special.airy_ai(sign * given).numpy()[near], expected, 10 * bound, floor)


def test_bessel_functions_at_the_edges():
    x = torch.tensor([*EDGES, -7], dtype=torch.float64)
    names = {f"bessel_{name}": name for name in WAVES}
    for n in (0, 1):
        names |= {f"modified_bessel_k{n}": f"k{n}", f"scaled_modified_bessel_k{n}": f"k{n}e"}
    for ours, theirs in names.items():
        assert_allclose(
            getattr(torch.special, ours)(x), getattr(special, theirs)(x.numpy()), 1e-13, err_msg=ours
        )
    assert torch.special.airy_ai(x[3:6]).isnan().all()


@pytest.mark.parametrize(("dtype", "bound"), [("float32", 2e-7), ("float64", 2e-12)])
def test_incomplete_gamma(dtype, bound):
    a = np.concatenate([np.logspace(-12, 3, 70), np.linspace(0.3, 35, 60)])[:, None]
    spread = np.abs(a + np.sqrt(a) * np.linspace(-9, 12, 43))
    x = np.hstack([spread, a + np.linspace(0, 3, 13), 0 * a + np.logspace(-9, 2.5, 40)])
    a, x = a.astype(dtype), x.astype(dtype)
    for ours, theirs in ((torch.igamma, special.gammainc), (torch.igammac, special.gammaincc)):
        expected = theirs(a.astype(float), x.astype(float))
        assert_allclose(ours(torch.tensor(a), torch.tensor(x)), expected, bound, np.finfo(dtype).tiny * 1e9)
        edges = np.array(EDGES, dtype)
        found = ours(torch.tensor(edges[:, None]), torch.tensor(edges))
        assert_allclose(found, theirs(edges[:, None].astype(float), edges.astype(float)), bound)
    huge = torch.tensor(np.array([1e20, 1e30], dtype))
    assert_allclose(torch.igamma(huge, huge), 0.5, 1e-7)


def test_powers_of_float64():
    rng = np.random.default_rng(0)
    x = np.exp(rng.normal(size=20_000) * np.logspace(-6, 2, 20_000))
    y = rng.uniform(-705, 705, len(x)) / np.log(x) * rng.choice([1, 0.01], len(x))
    expected = np.array(list(map(math.pow, x, y)))
    assert (abs(torch.tensor(x).pow(torch.tensor(y)).numpy() - expected) <= np.spacing(expected)).all()
    pairs = [(base, n) for base in range(1, 300) for n in range(54) if base**n < 2**53]
    bases, exponents = torch.tensor(pairs, dtype=torch.float64).t()
    assert bases.pow(exponents).tolist() == [base**n for base, n in pairs]
    edges = np.array([*EDGES, 1, 1e-310, 1e308, -3, 0.5])
    with np.errstate(all="ignore"):
        expected = edges[:, None] ** edges
    found = torch.tensor(edges[:, None]).pow(torch.tensor(edges))
    assert_allclose(found, expected, 3e-16)
    assert_array_equal(found == 0, expected == 0)


@pytest.mark.parametrize("name", ["asinh", "acosh", "atanh"])
@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_inverse_hyperbolic_functions(name, kind):
    limits = np.finfo(kind)
    sizes = np.exp(np.linspace(np.log(limits.smallest_subnormal), np.log(limits.max) - 0.01, 20_000))
    x = np.r_[sizes, 1 + sizes[sizes < 9], 1 - sizes[sizes < 1], 0, 1, limits.max, np.inf, np.nan].astype(
        kind
    )
    x = np.r_[x, -x]
    with np.errstate(all="ignore"):
        expected = getattr(np, f"arc{name[1:]}")(x.astype(np.longdouble)).astype(kind)
    got = getattr(torch, name)(torch.from_numpy(x)).numpy()
    np.testing.assert_allclose(got, expected, rtol=3 * limits.eps, atol=0)
    assert np.array_equal(np.signbit(got[x == 0]), np.signbit(expected[x == 0])) or name == "acosh"
