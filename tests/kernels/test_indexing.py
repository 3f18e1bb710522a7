"""The kernels behind indexing, sorting, joining and resizing, at sizes that threads share, in every dtype."""

import subprocess
import sys

import numpy as np
import pytest

import penlight
from penlight.nn import functional
from tests.ops import harness

EVERY_SIZE = ("bool", "int8", "int16", "bfloat16", "float32", "int64", "float64", "complex128")
ORDERED = ("uint8", "int32", "int64", "float16", "float32", "float64")
FLOATS = ("float32", "float64")


def positions(*shape, high, low=0):
    return penlight.from_numpy(np.random.default_rng(high).integers(low, high, shape))


ROWS, COLUMNS, GRID = positions(150, high=90), positions(300, high=333), positions(90, 333, high=90)
PAIRS = positions(200, 1, high=90, low=-90), positions(120, high=333, low=-333).int()

# Each takes a matrix of 90 by 333, and must give exactly what the definition gives.
EXACT = {
    "rows": (lambda x: x[ROWS.view(3, 50)], EVERY_SIZE),
    "columns": (lambda x: x.index_select(1, COLUMNS), EVERY_SIZE),
    "pairs": (lambda x: x[PAIRS], EVERY_SIZE),
    "gather": (lambda x: x.gather(0, GRID), EVERY_SIZE),
    "gather expanded": (lambda x: x.gather(0, ROWS[:, None].expand(-1, 300)), FLOATS),
    "put rows": (lambda x: x.index_copy(0, ROWS[:90], x), EVERY_SIZE),
    "put pairs": (lambda x: x.index_put(PAIRS, x[0, :120]), EVERY_SIZE),
    "scatter": (lambda x: x.scatter(0, GRID, x), EVERY_SIZE),
    "scatter a number": (lambda x: x.scatter(1, GRID, 1), EVERY_SIZE),
    "add rows": (lambda x: x.index_add(0, ROWS[:90], x), EVERY_SIZE),
    "add columns": (lambda x: x.index_add(1, COLUMNS, x[:, :300]), ORDERED),
    "add in the middle": (
        lambda x: x.reshape(3, 30, -1).index_add(1, ROWS[:30] // 3, x.reshape(3, 30, -1)),
        FLOATS,
    ),
    "add pairs": (lambda x: x.index_put(PAIRS, x[0, :120], accumulate=True), ORDERED),
    "scatter_add down": (lambda x: x.scatter_add(0, GRID, x), ORDERED),
    "scatter_add across": (lambda x: x.scatter_add(1, GRID, x), ORDERED),
    "nonzero": (lambda x: x.repeat(3, 1).view(2, 135, 333).nonzero(), EVERY_SIZE),
    "mask": (lambda x: x[x > 1], ORDERED),
    "masked_fill": (
        lambda x: (x.masked_fill(GRID[0] > 9, -np.inf), x.clone().masked_fill_(GRID > 9, 2)),
        ORDERED[3:],
    ),
    "flip": (lambda x: (x.flip(0), x.flip(1), x.flip(0, 1)), EVERY_SIZE),
    "triangles": (lambda x: (x.tril(7), x.reshape(3, 30, -1).triu(-2), x.triu(1 << 62)), EVERY_SIZE),
    "sort": (lambda x: (x.sort(0), x.sort(descending=True), x.reshape(-1, 9).argsort()), ORDERED),
    "topk": (lambda x: (x.topk(5), x.flatten().topk(700, largest=False), x.topk(1, 0), x.topk(300)), ORDERED),
    "cumsum": (lambda x: (x.cumsum(0), x.cumsum(1)), ORDERED),
}


def matrix(dtype):
    values = np.random.default_rng(0).normal(size=(90, 333)) * 3
    return penlight.from_numpy(abs(values) * (values > -1) if dtype in ("bool", "uint8") else values).to(
        getattr(penlight, dtype)
    )


@pytest.mark.parametrize("name", EXACT)
def test_equal_to_the_definition_for_any_layout_and_thread_count(name):
    function, dtypes = EXACT[name]
    for dtype in dtypes:
        with harness.portable_kernels():
            expected = function(matrix(dtype))
        for threads, layout in ((1, harness.dense), (3, harness.permuted), (2, harness.padded)):
            with harness.threads(threads):
                harness.assert_same_bits(function(layout(matrix(dtype))), expected)


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float64])
def test_special_values_sort_in_their_places(dtype):
    specials = np.array([np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, -1e-40, 1.0, -1.0])
    values = np.random.default_rng(0).choice(specials, 500)
    order = np.argsort(values, kind="stable").tolist()
    x = penlight.from_numpy(values).to(dtype)
    assert x.argsort().tolist() == order
    assert x.topk(100, largest=False).indices.tolist() == order[:100]
    assert x.topk(10).indices.tolist() == np.flatnonzero(np.isnan(values))[:10].tolist()


def test_topk_of_rising_values():
    assert penlight.arange(5000).topk(3).values.tolist() == [4999, 4998, 4997]


@pytest.mark.parametrize("threads", [1, 3])
def test_joins_and_borders(threads):
    x = matrix("float32")
    values, many = x.numpy(), [harness.permuted(x), *[x] * 9, x.double()]
    with harness.threads(threads):
        for dim in (0, 1):
            np.testing.assert_array_equal(penlight.cat(many, dim), np.concatenate([values] * 11, dim))
            np.testing.assert_array_equal(penlight.stack(many, dim + 1), np.stack([values] * 11, dim + 1))
        expected = np.pad(values[2:], ((0, 3), (1, 40)), constant_values=7)
        np.testing.assert_array_equal(
            functional.pad(x.t().contiguous().t(), (1, 40, -2, 3), value=7), expected
        )


def test_results_keep_the_memory_format():
    x = penlight.randn(2, 8, 4, 6).contiguous(memory_format=penlight.channels_last)
    for result in (
        penlight.cat([x, x[:, :3]], 1),
        functional.pad(x, (1, 1)),
        functional.pad(x, (1, 1, 0, 0), "reflect"),
        functional.interpolate(x, scale_factor=2),
        functional.interpolate(x, (3, 7), mode="bilinear"),
        functional.pixel_shuffle(x, 2),
        x.flip(-1),
    ):
        assert result.is_contiguous(memory_format=penlight.channels_last)
    assert penlight.cat([x, x.contiguous()]).is_contiguous()
    # A batch of images that were decoded with the channels last can still be flattened by view().
    assert penlight.stack([penlight.zeros(4, 6, 3).permute(2, 0, 1)] * 2).is_contiguous()


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_resizing_and_its_gradient(mode):
    def run(layout):
        x = layout(matrix("float32").view(2, 5, 27, 111)).requires_grad_()
        result = functional.interpolate(x, (61, 50), mode=mode)
        return result, penlight.autograd.grad(result, x, layout(result.detach()))

    with harness.threads(1):
        expected = run(harness.dense)
    with harness.threads(3):
        harness.assert_same_bits(run(harness.channels_last), expected)
    with harness.portable_kernels():
        harness.assert_close(run(harness.dense), expected, "float32")


def test_resizing_under_inference_mode_does_not_spoil_training():
    x = penlight.ones(1, 1, 13, requires_grad=True)
    with penlight.inference_mode():
        functional.interpolate(x, 29, mode="linear")
    functional.interpolate(x, 29, mode="linear").sum().backward()
    assert x.grad.sum().item() == pytest.approx(29)


def test_embedding_gradient_skips_padding_and_scales_by_frequency():
    weight, words = penlight.zeros(4, 1, requires_grad=True), penlight.tensor([1, 1, 0, 2])
    rows = functional.embedding(words, weight, padding_idx=0, scale_grad_by_freq=True)
    rows.backward(penlight.tensor([[1.0], [2.0], [4.0], [8.0]]))
    assert weight.grad.flatten().tolist() == [0, 1.5, 8, 0]


def test_out_may_not_be_an_input():
    x, index = penlight.tensor([1.0, 2.0]), penlight.tensor([1, 0])
    for call in (
        lambda: penlight.cat([x, x], out=x),
        lambda: penlight.gather(x, 0, index, out=x),
        lambda: penlight.take(x, index, out=x.double()),
    ):
        with pytest.raises(RuntimeError, match="out="):
            call()
    assert x.tolist() == [1, 2]


STEP = """
import sys, penlight as torch
from penlight.nn import functional as F
torch.manual_seed(0)
words, table = torch.randint(4, (2, 4)), torch.randn(9, 4, requires_grad=True)
x = F.embedding(words, table, padding_idx=0) + table[words] + F.one_hot(words, 4)
x = torch.cat([x, x.flip(1).roll(1, 2)], 1)[:, -4:].masked_fill(torch.ones(4, 4).tril() == 0, 0)
x = F.interpolate(F.pad(torch.stack([x, x.cumsum(1)]), (1, 1)), scale_factor=2, mode="bilinear")
x = F.interpolate(F.pad(x, (1, 1, 1, 1), "reflect"), size=(4, 9))[0, 0]
x[x < 0] = 0
loss = x.topk(2).values.sum() + x.sort().values[torch.arange(4), words[0]].sum() + x[x > 0].sum()
(loss + x.scatter(1, words, 0.0).gather(1, words).sum()).backward()
assert "numpy" not in sys.modules
"""


def test_a_training_step_does_not_import_numpy():
    subprocess.run([sys.executable, "-c", STEP], check=True)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("image", "points"), [((2, 3, 9, 7), (5, 4)), ((3, 37, 20, 1), (23, 29))])
def test_bilinear_sampling_agrees_with_its_definition(image, points, padding_mode):
    penlight.manual_seed(0)
    input, grid = penlight.randn(image), penlight.rand(image[0], *points, 2) * 2.6 - 1.3
    grid[0, 0, :3, 0] = penlight.tensor([1e30, -1, 1])
    grad = penlight.randn(*image[:2], *points)

    def run(layout):
        leaves = [layout(tensor).requires_grad_() for tensor in (input, grid)]
        result = functional.grid_sample(*leaves, padding_mode=padding_mode, align_corners=False)
        return [result, *penlight.autograd.grad(result, leaves, grad)]

    with harness.portable_kernels():
        expected = run(harness.dense)
    found = run(harness.dense)
    penlight.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)
    with harness.threads(3):
        harness.assert_same_bits(run(harness.permuted), found)


def test_bilinear_sampling_reads_nothing_for_points_outside():
    grid = penlight.tensor([[[[3.0, 0], [0, -3], [np.nan, 0], [np.inf, 0]]]])
    found = functional.grid_sample(penlight.full((1, 1, 2, 2), np.inf), grid, align_corners=False)
    np.testing.assert_array_equal(found.flatten(), [0, 0, np.nan, np.nan])


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "int64"])
@pytest.mark.parametrize("length", [5, 64, 203])
def test_rows_are_reversed_whole(dtype, length):
    values = np.arange(3 * length).reshape(3, length).astype(dtype)
    np.testing.assert_array_equal(penlight.from_numpy(values).flip(1), values[:, ::-1], strict=True)
