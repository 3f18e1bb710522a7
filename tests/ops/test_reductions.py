"""Reductions and scans at sizes that cross the kernels' blocks, and at the values that trouble them."""

import itertools
import pickle

import numpy as np
import pytest

import penlight
from tests.ops import harness
from tests.ops.harness import array, assert_close, assert_same_bits


def normal(*shape, seed=0):
    return penlight.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


@pytest.mark.parametrize("shape", [(3, 70001), (300, 5, 131), (4, 130, 3, 40), (17000, 3), (2, 260, 2100)])
def test_every_set_of_dimensions_is_right_in_every_layout(shape):
    x = normal(*shape)
    exact, stored = array(x), [layout(x) for layout in harness.LAYOUTS]
    for count in range(1, len(shape) + 1):
        for dims in itertools.combinations(range(len(shape)), count):

            def results(tensor, dims=dims):
                return [tensor.sum(dims), tensor.amin(dims), tensor.var(dims), tensor.norm(2, dims)]

            with harness.threads(1):
                found = results(x)
            expected = [
                exact.sum(dims),
                exact.min(dims),
                exact.var(dims, ddof=1),
                np.sqrt((exact**2).sum(dims)),
            ]
            assert_close(found, expected, "float32")
            with harness.threads(3):
                assert_same_bits([results(tensor) for tensor in stored], [found] * len(stored))


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float64, penlight.int16])
def test_positions_are_those_of_the_first_extreme(dtype):
    x = (normal(5, 300, 37) * 1.5).long().to(dtype)
    if dtype.is_floating_point:
        x[1, 200, 20] = x[1, 250, 20] = x[4, 200, 20] = x[1, 200, 36] = float("nan")
    for dim in (0, 1, 2, None):
        assert_close([x.argmax(dim), x.argmin(dim)], [array(x).argmax(dim), array(x).argmin(dim)], "int64")


def test_extremes_see_every_position():
    for length in (1, 7, 16, 65, 130):
        spikes = penlight.eye(length)
        for dim in (0, 1):
            assert (spikes - 5).amax(dim).tolist() == [-4] * length
            assert (5 - spikes).amin(dim).tolist() == [4] * length
            assert (spikes.masked_fill(spikes > 0, float("nan"))).amax(dim).isnan().all()


def test_integers_keep_all_their_bits():
    x = penlight.tensor([2**63 - 1, -(2**63), 2**53 + 2])
    assert [x.max().item(), x.min().item(), x.sum().item()] == [2**63 - 1, -(2**63), 2**53 + 1]


@pytest.mark.parametrize(("shape", "dim"), [((1 << 22,), 0), ((1 << 20, 3), 0), ((1 << 18, 2, 5), (0, 2))])
def test_long_sums_do_not_drift(shape, dim):
    np.testing.assert_allclose(array(penlight.full(shape, 0.1).mean(dim)), np.float32(0.1), rtol=1e-6)


def test_half_types_round_once():
    assert penlight.ones(1000, dtype=penlight.bfloat16).sum().item() == 1000
    assert penlight.full((100,), 60000, dtype=penlight.float16).mean().item() == 60000
    assert penlight.ones(1000, dtype=penlight.bfloat16).cumsum(0)[-1].item() == 1000


@pytest.mark.parametrize("dim", [0, 1])
def test_variance_survives_a_large_offset(dim):
    x = normal(500, 400) + 1e4
    np.testing.assert_allclose(array(x.var(dim)), array(x).var(dim, ddof=1), rtol=1e-5)
    assert not penlight.full((500, 400), 1e6 + 0.1).var(dim).any()


@pytest.mark.parametrize("size", [1e30, 1e-30])
def test_squares_may_leave_the_range_of_float32(size):
    assert penlight.tensor([size, -size]).std(correction=0).item() == pytest.approx(size, rel=1e-6, abs=0)
    assert penlight.tensor([-size]).norm().item() == pytest.approx(size, rel=1e-6, abs=0)


def test_variance_without_degrees_of_freedom_warns():
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert penlight.ones(1).var().isnan()


@pytest.mark.parametrize(
    ("function", "values", "expected"),
    [
        (lambda x: x.amax(), [1, 3, 3], [0, 0.5, 0.5]),
        (lambda x: x.max(0).values, [1, 3, 3], [0, 1, 0]),
        (lambda x: x.max(0).values.mul_(2), [1, 3], [0, 2]),
        (lambda x: x.prod(), [2, 0, 3], [0, 6, 0]),
        (lambda x: x.prod(), [0, 0, 3], [0, 0, 0]),
        (lambda x: x.cumprod(0).sum(), [2, 0, 3, 0, 5], [1, 8, 0, 0, 0]),
        (lambda x: x.norm(), [0, 0], [0, 0]),
        (lambda x: x.norm(0.5), [0, 4], [0, 1]),
        (lambda x: x.std(), [2, 2], [0, 0]),
        (lambda x: x.logcumsumexp(0)[-1], [-np.inf, -np.inf, 1, 1], [0, 0, 0.5, 0.5]),
        (lambda x: x.clone().cumprod_(0).sum(), [2, 3], [4, 2]),
    ],
)
def test_gradients_at_ties_and_zeros(function, values, expected):
    x = penlight.tensor(values, dtype=penlight.float64, requires_grad=True)
    function(x).backward()
    assert x.grad.tolist() == pytest.approx(expected)


def test_named_results_have_fields_and_pickle():
    result = pickle.loads(pickle.dumps(penlight.return_types.max(1, 2)))
    assert type(result) is type(penlight.ones(2).max(0))
    assert (result.values, result.indices) == (1, 2)


@pytest.mark.parametrize("shape", [(70_001,), (300, 1030), (3, 1, 520, 5), (2, 3, 600)])
def test_truths_are_counted_along_any_dimensions(shape):
    rng = np.random.default_rng(0)
    for share in (0, 0.001, 0.5, 0.999, 1):
        truths = rng.random(shape) < share
        tensor = penlight.from_numpy(truths)
        for dims in (
            dims for count in (1, 2, 4) for dims in itertools.combinations(range(len(shape)), count)
        ):
            for name, layout in itertools.product(("sum", "any", "all"), (harness.dense, harness.permuted)):
                found = getattr(layout(tensor), name)(dims)
                np.testing.assert_array_equal(found, getattr(truths, name)(dims), strict=True)
