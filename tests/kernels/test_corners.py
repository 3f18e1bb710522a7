"""Tuned kernels at sizes that fill their vectors, blocks and slabs."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import penlight as torch
from penlight._ops.linalg.sparse_products import _sparse_extremes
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


SHAPES = [(3, 70, 5), (2, 40_001, 1), (17_000, 2, 3), (5, 1, 1100), (3, 700, 600)]
DIMS = [0, 1, 2, (0, 1), (1, 2), (0, 2), (0, 1, 2)]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32"])
@pytest.mark.parametrize("shape", SHAPES)
def test_extremes_of_short_integers(shape, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    x = rng.integers(20, 30, shape, dtype)
    x.flat[rng.integers(x.size, size=40)] = rng.integers(limits.min, limits.max, 40, endpoint=True)
    for dim in DIMS:
        assert_array_equal(torch.tensor(x).amax(dim), x.max(dim), strict=True)
        assert_array_equal(torch.tensor(x.T).permute(2, 1, 0).amin(dim), x.min(dim), strict=True)


@pytest.mark.parametrize(("dtype", "bound"), [(torch.complex64, 1e-5), (torch.complex128, 1e-12)])
@pytest.mark.parametrize("shape", SHAPES)
def test_complex_sums(shape, dtype, bound):
    z = torch.rand(shape, dtype=dtype)
    turned, exact = z.transpose(0, 2).contiguous().transpose(0, 2), z.numpy().astype(complex)
    for dim in DIMS:
        assert_allclose(z.sum(dim), exact.sum(dim), bound)
        assert torch.equal(z.sum(dim), turned.sum(dim))
    assert_allclose(z.conj().mean(), exact.mean().conj(), bound)
    for dim in (0, -1):
        assert_allclose(z.conj().cumsum(dim), exact.cumsum(dim).conj(), bound)


def test_products_along_any_dimension():
    x = (torch.randn(3, 2100, 5, dtype=torch.float64) / 9).exp()
    for dim in range(3):
        assert_allclose(x.prod(dim), x.numpy().prod(dim), 1e-12)
    x = torch.full((5000,), 1e30)
    assert x.prod() == torch.inf
    x[3] = 0
    assert x.prod() == 0
    x[4000] = torch.inf
    assert x.prod().isnan()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_lookups_of_close_positions(dtype):
    x = torch.randn(3, 50, dtype=dtype)
    for index in (torch.arange(150) // 3, torch.randint(50, (99,)).sort()[0], torch.arange(-20, 0)):
        assert_array_equal(x[:, index], x.numpy()[:, index.numpy()])
    with pytest.raises(IndexError):
        x[:, torch.arange(70, 102) // 2]


@pytest.mark.parametrize("right", [False, True])
def test_searches_for_values_in_order(right):
    for length, count in ((3, 9), (100, 20), (40_000, 50_000)):
        rising, sought = (
            torch.randint(-reach, reach, (n,)).sort()[0] for n, reach in ((length, 70), (count, 90))
        )
        expected = np.searchsorted(rising.numpy(), sought.numpy(), "right" if right else "left")
        assert_array_equal(torch.searchsorted(rising, sought, right=right), expected)


@pytest.mark.parametrize("count", [1, 3])
def test_maxima_of_wide_windows(count):
    x = torch.randint(9, (2, 4, 100)).float()
    for values in (x, x.where(x != 3, torch.nan)):
        found, places = torch.nn.functional.adaptive_max_pool1d(values, count, return_indices=True)
        assert_array_equal(torch.nn.functional.adaptive_max_pool1d(values, count), found)
        for at in range(count):
            start = at * 100 // count
            window = values.numpy()[..., start : -(-(at + 1) * 100 // count)]
            last_nan = window.shape[-1] - 1 - window[..., ::-1].argmax(-1)
            assert_array_equal(
                places[..., at] - start, np.where(np.isnan(window).any(-1), last_nan, window.argmax(-1))
            )


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("largest", [False, True])
def test_extremes_of_a_sparse_product(dtype, largest):
    values, dense = torch.randint(1, 4, (90,)).to(dtype), torch.randint(-3, 4, (9, 37)).to(dtype)
    dense[2, ::2], dense[3, ::3], dense[4, ::5] = torch.nan, -torch.inf, torch.inf
    args = values, torch.randint(40, (90,)).sort()[0], torch.randint(9, (90,)), dense, 41, largest
    for found, expected in zip(_sparse_extremes(*args), _sparse_extremes.definition(*args)):
        assert_array_equal(found.double(), expected.double())


def test_the_sum_of_coalesced_tensors():
    left, right = (torch.randn(30, 40).where(torch.rand(30, 40) < share, 0) for share in (0.2, 0.6))
    total = left.to_sparse() + right.to_sparse()
    assert torch.equal(total.indices(), (left + right).nonzero().t())
    assert torch.equal(total.to_dense(), left + right)


@pytest.mark.parametrize("transpose", [False, True])
def test_many_reflections(transpose):
    A, other = torch.randn(230, 200, dtype=torch.float64), torch.randn(230, 3, dtype=torch.float64)
    Q = np.linalg.qr(A.numpy(), "complete")[0]
    found = torch.ormqr(*torch.geqrf(A), other, transpose=transpose)
    assert_allclose(found, (Q.T if transpose else Q) @ other.numpy(), atol=1e-11)


@pytest.mark.parametrize("count", [1, 2, 7, 100_001])
@pytest.mark.parametrize("name", ["float32", "float64"])
def test_long_ranges(count, name):
    dtype = getattr(torch, name)
    steps = (0.25 + np.arange(count) * 0.1).astype(name)
    assert np.array_equal(torch.arange(0.25, 0.2 + count * 0.1, 0.1, dtype=dtype).numpy(), steps)
    spaced = torch.linspace(-0.3, 7.1, count, dtype=dtype).numpy()
    np.testing.assert_allclose(spaced, np.linspace(-0.3, 7.1, count), rtol=1e-7, atol=1e-14)
    assert spaced[-1] == np.array(7.1 if count > 1 else -0.3, name)


@pytest.mark.parametrize("offset", [-400, -7, 0, 5, 400])
@pytest.mark.parametrize("shape", [(300, 250), (3, 500), (500, 1)])
def test_indices_of_large_triangles(shape, offset):
    for ours, theirs in (torch.tril_indices, np.tril_indices), (torch.triu_indices, np.triu_indices):
        assert np.array_equal(ours(*shape, offset).numpy(), theirs(shape[0], offset, shape[1]))


@pytest.mark.parametrize("largest", [0, 999, (1 << 20) + 5])
@pytest.mark.parametrize("least_bins", [0, 2000])
def test_counts_of_integers(largest, least_bins):
    values = np.r_[np.random.default_rng(0).integers(0, largest + 1, 5000), largest]
    counts = torch.bincount(torch.tensor(values), minlength=least_bins)
    assert np.array_equal(counts.numpy(), np.bincount(values, minlength=least_bins))
    with pytest.raises(RuntimeError, match="negative"):
        torch.bincount(torch.tensor([*values, -1]))
