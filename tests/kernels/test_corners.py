"""Tuned kernels at sizes that fill their vectors, blocks and slabs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import penlight as torch
from penlight._ops.nn import interpolation
from penlight._ops.random.rejection import _gamma_quantile_slope


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "shape", [(1, 9, 1), (3, 70, 2), (37, 131, 1), (20, 50, 3), (5, 40, 15), (2, 33, 150)]
)
@pytest.mark.parametrize(("mode", "antialias"), [("bilinear", False), ("bicubic", False), ("lanczos", True)])
def test_blends_of_bytes(shape, mode, antialias):
    x = torch.randint(256, shape, dtype=torch.uint8)
    for length in (1, 7, 150):
        taps = interpolation._plan(shape[1], length, None, mode, False, antialias, torch.uint8, x.device)
        assert torch.equal(
            interpolation._blend_bytes(x, 1, *taps), interpolation._blend_bytes.definition(x, 1, *taps)
        )


def test_the_slope_of_a_gamma_quantile():
    shape, chance = np.meshgrid(np.logspace(0.01, 3, 25), [1e-9, 1e-3, 0.3, 0.5, 0.9, 0.999])
    quantiles = [special.gammaincinv(shape * (1 + step), chance) for step in (0, -1e-5, 1e-5)]
    found = _gamma_quantile_slope(torch.tensor(shape), torch.tensor(quantiles[0]).log())
    assert_allclose(found, (quantiles[2] - quantiles[1]) / (2e-5 * shape), rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_products_and_sums_with_nan(dtype):
    x = (torch.randn(3, 333, dtype=dtype) / 9).exp()
    assert_allclose(x.prod(1), x.double().numpy().prod(1), rtol=1e-6)
    huge = torch.finfo(dtype).max ** 0.9
    assert_allclose(torch.tensor([huge, 1 / huge] * 99, dtype=dtype).prod(), 1, rtol=1e-4)
    x = torch.ones(2, 600_000, dtype=dtype)
    x[:, ::3] = torch.nan
    assert x.nansum(1).tolist() == [400_000] * 2
    x[0, 1], x[0, 2] = torch.inf, -torch.inf
    assert x.nansum().isnan()


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_copies_of_every_other_element(dtype):
    for count in (7, 31, 32, 33, 63, 99):
        x = torch.arange(3 * count, dtype=dtype).view(3, count)
        assert_array_equal(x[:, ::2].contiguous(), x.numpy()[:, ::2])


def test_a_running_total_leaves_its_input_alone():
    for x in (torch.ones(4, 6), torch.ones(4, 6).t(), torch.ones(4, 6).bool(), torch.ones(4, 6).half()):
        assert_array_equal(x.cumsum(1), x.numpy().cumsum(1))
        assert (x == 1).all()


def test_a_histogram_of_several_slabs():
    x, weight = torch.randn(2, 600_000, dtype=torch.float64)
    found, edges = torch.histogram(x, 5, range=(-1, 2), weight=weight)
    assert_allclose(found, np.histogram(x.numpy(), edges.numpy(), weights=weight.numpy())[0], rtol=1e-7)


def test_airys_function_far_from_zero():
    x = torch.tensor([1e10, -1e6 - 1], dtype=torch.float64)
    assert_allclose(torch.special.airy_ai(x), [0, special.airy(-1e6 - 1)[0]], atol=1e-7)
