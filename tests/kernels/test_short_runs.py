"""Kernels for many small pieces of work: tiny products, windows, short rows and single pixels."""

import itertools
import math

import pytest

import penlight
from penlight.nn import functional
from tests.kernels.test_long_tail import INDICES, defined, noise, with_ties
from tests.ops import harness


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tiny_products_have_the_bits_of_single_ones(dtype):
    for rows, depth, columns in itertools.product((1, 3, 8), repeat=3):
        left, right = noise(2, 3, 1, rows, depth, dtype=dtype), noise(3, 1, columns, depth, dtype=dtype).mT
        for a, b in ((left, right), (left[:, :1], right.contiguous()), (left[0, 0, 0], right)):
            pairs = zip(*(x.expand(*(a @ b).shape[:-2], -1, -1).flatten(0, -3) for x in (a, b)))
            harness.assert_same_bits((a @ b).flatten(0, -3), penlight.stack([x @ y for x, y in pairs]))
    many = noise(5000, 3, 3, dtype=dtype)
    harness.assert_close(many @ many.mT, defined(penlight.bmm, many, many.mT), dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "pool",
    [
        lambda x: functional.adaptive_max_pool1d(x, 11, True),
        lambda x: functional.adaptive_max_pool2d(x.view(2, 35, 301), (8, 45), True),
        lambda x: functional.adaptive_max_pool3d(x.view(2, 5, 49, 43), (7, 5, 4), True),
        lambda x: functional.max_pool3d(x.view(2, 5, 49, 43), 3, 2, 1, (1, 2, 3), True, True),
        lambda x: functional.max_pool3d(x.view(70, 1, 7, 43), 2, 1, 1, 2, False, True),
    ],
)
def test_maxima_lie_where_the_definition_finds_them(pool, dtype):
    for values in (with_ties(dtype), -with_ties(dtype).abs(), with_ties(dtype).clamp(max=-math.inf)):
        harness.assert_same_bits(pool(values), defined(pool, values))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize("width", [2, 16, 23, 64, 65])
def test_short_rows_are_repeated(width, dtype):
    rows, counts = noise(3010, 70, dtype=dtype)[:, 1 : width + 1], INDICES[:10].flatten() % 11
    for given in (counts, counts.int(), counts * 0):
        assert rows.repeat_interleave(given, 0).equal(defined(penlight.repeat_interleave, rows, given, 0))
    assert rows[counts - 5].equal(defined(lambda: rows[counts - 5]))
    with pytest.raises(IndexError):
        rows[counts + 3000]


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "bicubic"])
@pytest.mark.parametrize("corners", [False, True])
def test_sampled_pixels_are_the_definitions(padding, mode, corners):
    images, grid = (
        noise(2, 19, 8, 16, dtype="float32"),
        (with_ties("float32") / 16).view(2, 5, -1, 7)[..., :2],
    )
    grid[1, 4] *= 1e7
    args = images, grid, mode, padding, corners
    harness.assert_same_bits(functional.grid_sample(*args), defined(functional.grid_sample, *args))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 2, 5, 37])
def test_ldl_factors_are_the_definitions(size, dtype):
    matrices = noise(12, size, size, dtype=dtype)
    matrices[0], matrices[1, size // 2], matrices[1, :, size // 2] = 0, 0, 0
    matrices[2].diagonal().zero_()
    for given in (matrices, matrices.mT):
        result, expected = penlight.linalg.ldl_factor_ex(given), defined(penlight.linalg.ldl_factor_ex, given)
        harness.assert_close(result[0], expected[0], dtype)
        assert result[1].equal(expected[1])
        assert result[2].equal(expected[2])
