"""The matrix product's kernels at the edges of their tiles, blocks and methods."""

import numpy as np
import pytest

import penlight
from penlight.nn.functional import linear
from tests.ops import harness
from tests.ops.harness import array, assert_close, assert_same_bits

# Rows, depth and columns.
TILE_EDGES = [
    (rows, 19, columns) for rows in (1, 2, 3, 5, 6, 7, 8, 13) for columns in (1, 5, 16, 27, 47, 64, 67)
]
THIN = [(rows, depth, 37) for rows in (1, 2, 3, 4) for depth in (32, 75)] + [(1, 70, 2100), (300, 41, 2)]
BLOCKED = [(5, 400, 300), (50, 385, 70), (101, 790, 130), (200, 50, 1100), (110, 390, 600), (700, 1, 90)]
SEGMENTED = [(20, 4099, 33), (1, 70001, 1), (3, 9000, 40)]
DTYPES = ["float32", "float64", "bfloat16", "float16"]


def draw(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return penlight.from_numpy(values).to(getattr(penlight, dtype)).clone()


def check_product(rows, depth, columns, dtype):
    left, right = draw(rows, depth, dtype=dtype), draw(depth, columns, dtype=dtype, seed=1)
    addend = draw(rows, columns, dtype=dtype, seed=2)
    with harness.threads(1):
        plain, added = left @ right, penlight.addmm(addend, left, right, beta=0.3, alpha=-0.7)
    product = array(left) @ array(right)
    assert_close([plain, added], [product, 0.3 * array(addend) - 0.7 * product], dtype)
    pairs = [(harness.dense, harness.permuted), (harness.permuted, harness.padded)]
    pairs += [(harness.padded, harness.stepped), (harness.stepped, harness.dense)]
    for count, (first, second) in enumerate(pairs, start=2):
        with harness.threads(count):
            operands = first(left), second(right)
            assert_same_bits(penlight.mm(*operands), plain)
            assert_same_bits(penlight.addmm(second(addend), *operands, beta=0.3, alpha=-0.7), added)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shapes", [TILE_EDGES, THIN, BLOCKED, SEGMENTED], ids=["edges", "thin", "blocked", "deep"]
)
def test_values_are_right_and_bits_ignore_layout_and_threads(shapes, dtype):
    for shape in shapes:
        check_product(*shape, dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("shape", [(1, 900, 70), (20, 900, 70), (9, 5000, 30)])
def test_half_types_are_summed_in_float32_and_rounded_once(shape, dtype):
    rows, depth, columns = shape
    operands = draw(rows, depth, dtype=dtype), draw(columns, depth, dtype=dtype), draw(columns, dtype=dtype)
    expected = linear(*(operand.float() for operand in operands)).to(operands[0].dtype)
    assert_same_bits(linear(*operands), expected)


@pytest.mark.parametrize("shape", [(3, 100, 90, 110), (40, 20, 30, 25), (5, 1, 300, 200)])
def test_a_batch_gives_the_bits_of_its_products(shape):
    count, rows, depth, columns = shape
    left, right = draw(count, rows, depth), draw(count, depth, columns)
    expected = penlight.stack([a @ b for a, b in zip(left, right)])
    for threads in (1, 2, 3):
        with harness.threads(threads):
            assert_same_bits(penlight.bmm(left, right), expected)


@pytest.mark.parametrize("rows", [1, 3, 9])
@pytest.mark.parametrize("layout", [harness.dense, harness.permuted])
def test_an_infinity_or_nan_reaches_only_its_own_row_or_column(rows, layout):
    left, right = draw(rows, 37), draw(37, 21)
    right[36, 20], right[0, 3] = float("inf"), float("nan")
    if rows > 1:
        left[1, 36] = float("-inf")
    with np.errstate(all="ignore"):
        expected = (array(left)[:, :, None] * array(right)).sum(1)
    assert_close(left @ layout(right), expected, "float32")


def test_a_term_with_a_factor_of_zero_is_left_out():
    finite, nans = draw(5, 5), penlight.full((5, 5), float("nan"))
    assert_same_bits(penlight.addmm(nans, finite, finite, beta=0), finite @ finite)
    assert_same_bits(penlight.addmm(finite, nans, finite, alpha=0), finite)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", [(9, 400, 150), (100, 130, 333), (8, 2100, 70), (1, 200, 200)])
def test_a_weight_that_is_used_again_gives_the_same_bits_until_it_changes(shape, dtype):
    rows, depth, columns = shape
    x, weight, bias = (
        draw(rows, depth, dtype=dtype),
        draw(columns, depth, dtype=dtype),
        draw(columns, dtype=dtype),
    )
    for _ in range(2):
        expected = linear(x, weight.clone(), bias)
        for threads in (1, 2, 3):
            with harness.threads(threads):
                assert_same_bits(linear(x, weight, bias), expected)
        weight.data[-1].mul_(2)


def test_a_product_too_large_to_hold_is_refused():
    row = penlight.ones(1, dtype=penlight.bfloat16).expand(2**62)
    with pytest.raises(RuntimeError):
        row @ row
