"""Scans, selection, distances and special functions, at sizes and values that the table of samples lacks."""

import math

import numpy as np
import pytest

import penlight
from penlight import special
from penlight.nn import functional
from tests.ops import harness

INDICES = penlight.from_numpy(np.random.default_rng(0).integers(0, 70, (70, 301)))


def noise(*shape, dtype="float64"):
    return penlight.from_numpy(np.random.default_rng(1).standard_normal(shape)).to(getattr(penlight, dtype))


def with_ties(dtype):
    """Many equal values, and some that are not finite."""
    values = (noise(70, 301) * 9).round()
    if "float" in dtype:
        values[3, ::7], values[4, 9:11], values[5, :2], values[6] = math.nan, math.inf, -math.inf, math.nan
    return values.to(getattr(penlight, dtype))


def defined(function, *args):
    with harness.portable_kernels():
        return function(*args)


EXACT = {
    "cummax": lambda x: (x.cummax(1), x.cummin(0)),
    "median": lambda x: (x.median(1), x.nanmedian(1), x.median(0), x.nanmedian()),
    "kthvalue": lambda x: (x.kthvalue(1, 1), x.kthvalue(301, 1), x.kthvalue(33, 0)),
    "mode": lambda x: (x.mode(1), x.mode(0)),
    "searchsorted": lambda x: [
        penlight.searchsorted(x.sort().values, x[:, :99], right=side) for side in (False, True)
    ],
    "bucketize": lambda x: penlight.bucketize(x, x[3].sort().values, out_int32=True),
    "scatter": lambda x: [x.scatter_reduce(0, INDICES, x.flip(1), how) for how in ("amax", "amin")],
    "scatter_rows": lambda x: x.index_reduce(0, INDICES[:, 0], x.flip(1), "amax", include_self=False),
    "pad": lambda x: [functional.pad(x, (3, 40), mode) for mode in ("reflect", "replicate", "circular")],
}


@pytest.mark.parametrize("dtype", ["int8", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("name", EXACT)
def test_selection_gives_exactly_what_the_definition_does(name, dtype):
    values = with_ties(dtype)
    for actual, expected in zip(
        harness.tensors(EXACT[name](values)), harness.tensors(defined(EXACT[name], values))
    ):
        assert actual.dtype is expected.dtype
        np.testing.assert_array_equal(harness.array(actual), harness.array(expected))


def transcribed(x):
    log_probs, lengths = x.view(43, 70, 7).log_softmax(-1), INDICES[:, 0] % 30
    return functional.ctc_loss(
        log_probs, INDICES[:, :30] % 6 + 1, INDICES[:, 1] % 44, lengths, 0, "none", True
    )


CLOSE = {
    "prod": lambda x: (1 + x / 9).masked_fill((INDICES == 0) & (x > 1), 0).prod(1),
    "cumprod": lambda x: (1 + x / 9).masked_fill(INDICES == 0, 0).cumprod(1),
    "logcumsumexp": lambda x: (x * 9).logcumsumexp(1),
    "scatter_product": lambda x: x.scatter_reduce(0, INDICES, 1 + x / 9, "prod"),
    "pad": lambda x: functional.pad(x, (9, 30), "reflect"),
    "bags": lambda x: functional.embedding_bag(INDICES[:, :9], x, padding_idx=3),
    "scaled_bags": lambda x: functional.embedding_bag(
        INDICES, x, mode="sum", per_sample_weights=x.detach() / 9
    ),
    "ctc": transcribed,
}
for order in (0.5, 1, 2, 3, math.inf):
    CLOSE[f"pdist_{order}"] = lambda x, p=order: functional.pdist(x[:, :9] + 0, p)
    CLOSE[f"cdist_{order}"] = lambda x, p=order: penlight.cdist(
        x.t()[:74, :5].reshape(2, 37, 5), x.t()[80:, :5], p, "donot_use_mm_for_euclid_dist"
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", CLOSE)
def test_values_and_gradients_agree_with_the_definition_on_any_threads(name, dtype):
    def observe():
        x = noise(70, 301, dtype=dtype).requires_grad_()
        result = CLOSE[name](x)
        return result, penlight.autograd.grad(result, x, harness.noise_like(result, 2))

    with harness.threads(1):
        alone = observe()
    with harness.threads(3):
        harness.assert_same_bits(observe(), alone)
    harness.assert_close(alone, defined(observe), dtype, 4)


def test_running_log_sums_pass_infinities_and_nan_on():
    values = with_ties("float64")
    np.testing.assert_allclose(
        values.logcumsumexp(1), defined(penlight.logcumsumexp, values, 1), 1e-13, 1e-15
    )


@pytest.mark.parametrize("limits", [(0, 0), (-3, 7), (-0.1, 0.1)])
def test_histograms_agree_with_the_definition(limits):
    values = with_ties("float32")[7:] / 3
    assert values.histc(30, *limits).equal(defined(penlight.histc, values, 30, *limits))


def test_a_table_may_change_between_a_bag_and_its_backward():
    table = noise(70, 4).requires_grad_()
    total = functional.embedding_bag(INDICES, table, mode="sum").sum()
    with penlight.no_grad():
        table.zero_()
    total.backward()
    assert table.grad[:, 0].tolist() == INDICES.flatten().bincount().tolist()


@pytest.mark.parametrize("dim", [None, 0, 1, 2, (0, 2)])
def test_reductions_in_slabs_are_right_in_any_layout(dim):
    values = noise(5, 93, 4999, dtype="float32")
    exact = values.double().numpy()
    for name in ("sum", "mean", "var"):
        result = getattr(values, name)(dim)
        options = {"ddof": 1} if name == "var" else {}
        np.testing.assert_allclose(result, getattr(exact, name)(dim, **options), 1e-5, 1e-3)
        harness.assert_same_bits(getattr(harness.permuted(values), name)(dim), result)
    for whole in ((values * 20).to(penlight.int8), values > 3):
        np.testing.assert_array_equal(whole.sum(dim), whole.numpy().sum(dim))
        np.testing.assert_array_equal(whole.amin(dim), whole.numpy().min(dim))
        np.testing.assert_array_equal(whole.amax(dim), whole.numpy().max(dim))
    if not isinstance(dim, tuple):
        ties = values.clamp(-4, 4).round()
        np.testing.assert_array_equal(ties.argmin(dim), ties.numpy().argmin(dim))
        ties[3:, 80, 4000] = math.nan
        np.testing.assert_array_equal(harness.permuted(ties).argmax(dim), ties.numpy().argmax(dim))


SPECIAL = {
    name: getattr(special, name)
    for name in ["gammaln", "digamma", "i0", "i1", "i0e", "i1e", "erf", "erfc", "erfcx", "log_ndtr", "ndtri"]
} | {"trigamma": lambda x: special.polygamma(1, x), "sin": penlight.sin, "cos": penlight.cos}


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-7), ("float64", 1e-12)])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_agree_with_their_definitions_over_all_ranges(name, dtype, tolerance):
    sizes = np.concatenate([np.geomspace(1e-30, 1e12, 900), np.linspace(0, 40, 1281), [math.inf, math.nan]])
    values = penlight.from_numpy(np.concatenate([sizes, -sizes]).astype(dtype))
    expected = defined(SPECIAL[name], values.double()).to(values.dtype)
    floor = 1e-14 if "gamma" in name else np.finfo(dtype).tiny  # these have roots that are not at zero
    np.testing.assert_allclose(SPECIAL[name](values), expected, tolerance, floor)


@pytest.mark.parametrize(("count", "p"), [(5, 0.3), (40, 0.9), (21, 0.5), (300, 0.2), (9000, 0.7)])
def test_binomial_draws_follow_their_distribution(count, p):
    size, generator = 100_000, penlight.Generator().manual_seed(0)
    draws = penlight.binomial(penlight.full((size,), float(count)), penlight.full((size,), p), generator)
    log_masses = [
        math.lgamma(count + 1)
        - math.lgamma(k + 1)
        - math.lgamma(count - k + 1)
        + k * math.log(p)
        + (count - k) * math.log1p(-p)
        for k in range(count + 1)
    ]
    seen = draws.long().bincount(minlength=count + 1).cumsum(0).numpy() / size
    assert np.abs(seen - np.exp(log_masses).cumsum()).max() < 2 / math.sqrt(size)


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64"])
def test_integer_products_wrap_as_the_definition_does(dtype):
    left, right = (
        (INDICES * 40_000_001).to(getattr(penlight, dtype)),
        INDICES.t().to(getattr(penlight, dtype)),
    )
    for operands in ((left, right), (left.view(2, 35, 301), right), (left[0], right), (left, right[:, 0])):
        assert penlight.matmul(*operands).equal(defined(penlight.matmul, *operands))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["add", "sub", "mul"])
def test_complex_arithmetic_agrees_with_the_definition(name, dtype):
    waves, op = penlight.view_as_complex(noise(131, 131, 2, dtype=dtype)), getattr(penlight, name)
    for other in (waves, waves.t(), waves[0].conj(), waves[:, :1], waves.real, 2, 0.5 - 3j, waves[0, 0]):
        result, expected = op(waves.t(), other), defined(op, waves.t(), other)
        assert (result.dtype, result.stride()) == (expected.dtype, expected.stride())
        harness.assert_close(result, expected, dtype)
        harness.assert_same_bits(getattr(harness.stepped(waves.t()), f"{name}_")(other), result)


def test_complex_magnitudes_keep_their_range():
    parts = penlight.tensor([0, -1e-42, 3e-30, 1, -2e38, math.inf, math.nan])
    waves = penlight.view_as_complex(penlight.cartesian_prod(parts, parts))
    for count in range(len(waves) + 1):
        np.testing.assert_allclose(
            waves[:count].conj().abs(), np.hypot(waves.real[:count].numpy(), waves.imag[:count].numpy()), 2e-7
        )
