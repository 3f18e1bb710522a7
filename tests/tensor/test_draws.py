"""Random ops follow their distributions, and generators keep their places."""

import copy
import pickle
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import penlight as torch
import penlight.nn.functional as F

COUNT = 20_000
LEAST_P = 1e-3  # the tests are seeded, so this is no rate of failure

CONTINUOUS = {
    "rand": (torch.rand_like, stats.uniform()),
    "randn": (torch.randn_like, stats.norm()),
    "randn-singly": (lambda x: torch.cat([torch.randn(5) for _ in range(400)]), stats.norm()),
    "randn-complex": (lambda x: torch.randn(COUNT, dtype=x.dtype.to_complex()).imag, stats.norm(0, 0.5**0.5)),
    "uniform_": (lambda x: x.uniform_(-3, 5), stats.uniform(-3, 8)),
    "normal_": (lambda x: x.normal_(2, 3), stats.norm(2, 3)),
    "normal": (lambda x: torch.normal(x + 2, x + 3), stats.norm(2, 3)),
    "exponential_": (lambda x: x.exponential_(4), stats.expon(0, 0.25)),
    "cauchy_": (lambda x: x.cauchy_(1, 2), stats.cauchy(1, 2)),
    "log_normal_": (lambda x: x.log_normal_(1, 0.5), stats.lognorm(0.5, 0, np.e)),
    "rrelu": (lambda x: -F.rrelu(x - 1, 0.1, 0.3, training=True), stats.uniform(0.1, 0.2)),
}
WEIGHTS = torch.tensor([1.0, 0, 5, 2, 2])
BY_WEIGHT = stats.rv_discrete(values=(range(5), WEIGHTS.double().numpy() / 10))
DISCRETE = {
    "randint": (lambda x: torch.randint_like(x, -3, 9), stats.randint(-3, 9)),
    "randint-wide": (lambda x: torch.randint(2**62, x.shape) >> 59, stats.randint(0, 8)),
    "random_": (lambda x: x.char().random_(), stats.randint(0, 128)),
    "bernoulli_": (lambda x: x.bernoulli_(0.2), stats.bernoulli(0.2)),
    "bernoulli": (lambda x: torch.bernoulli(x + 0.7), stats.bernoulli(0.7)),
    "geometric_": (lambda x: x.geometric_(0.3), stats.geom(0.3)),
    "poisson-small": (lambda x: torch.poisson(x + 3), stats.poisson(3)),
    "poisson-large": (lambda x: torch.poisson(x + 50), stats.poisson(50)),
    "binomial-small": (lambda x: torch.binomial(x + 7, x + 0.3), stats.binom(7, 0.3)),
    "binomial-large": (lambda x: torch.binomial(x + 900, x + 0.98), stats.binom(900, 0.98)),
    "multinomial": (lambda x: WEIGHTS.multinomial(COUNT, True), BY_WEIGHT),
    "multinomial-first": (lambda x: WEIGHTS.expand(COUNT, 5).multinomial(3)[:, 0], BY_WEIGHT),
    "gumbel_softmax": (lambda x: F.gumbel_softmax(WEIGHTS.log().expand(COUNT, 5)).argmax(1), BY_WEIGHT),
    "dropout": (lambda x: F.dropout(x + 1, 0.3) == 0, stats.bernoulli(0.3)),
    "dropout-runs": (lambda x: (F.dropout(x + 1, 0.3) == 0).view(-1, 8).sum(1), stats.binom(8, 0.3)),
    "dropout-calls": (lambda x: sum(F.dropout(x + 1) == 0 for _ in range(6)), stats.binom(6, 0.5)),
    "dropout1d": (lambda x: F.dropout1d(x.view(-1, 5, 2) + 1, 0.3)[..., 0] == 0, stats.bernoulli(0.3)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", CONTINUOUS)
def test_continuous_distributions(name, dtype):
    draw, law = CONTINUOUS[name]
    assert stats.kstest(draw(torch.zeros(COUNT, dtype=dtype)).numpy(), law.cdf).pvalue > LEAST_P


@pytest.mark.parametrize("name", DISCRETE)
def test_discrete_distributions(name):
    draw, law = DISCRETE[name]
    values = draw(torch.zeros(COUNT)).long().numpy().ravel()
    assert law.pmf(np.unique(values)).all()
    # A value drawn evenly from within each step of the distribution function makes the sample uniform.
    spread = law.cdf(values) - law.pmf(values) * np.random.default_rng(1).random(len(values))
    assert stats.kstest(spread, "uniform").pvalue > LEAST_P


def test_every_permutation_is_as_likely():
    drawn = [tuple(torch.randperm(4).tolist()) for _ in range(2400)]
    assert stats.chisquare([drawn.count(order) for order in permutations(range(4))]).pvalue > LEAST_P


def test_alpha_dropout_keeps_the_mean_and_the_variance():
    result = F.alpha_dropout(torch.randn(10 * COUNT), 0.3, training=True)
    assert (result.mean().item(), result.var().item()) == pytest.approx((0, 1), abs=0.01)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_rounding_never_reaches_the_upper_bound(dtype):
    assert torch.empty(COUNT, dtype=dtype).uniform_(100, 101).max() < 101
    assert torch.rand(COUNT, dtype=dtype).max() < 1


def test_a_generator_has_its_own_stream():
    before = torch.get_rng_state()
    drawn = torch.rand(5, generator=torch.Generator().manual_seed(3))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.manual_seed(3) is torch.default_generator and torch.initial_seed() == 3
    assert torch.equal(torch.rand(5), drawn)


def test_the_stream_is_the_mersenne_twister():
    torch.manual_seed(1234)
    words = np.random.RandomState(1234).randint(2**32, size=2000, dtype="uint32")
    assert torch.randint(2**20, (2000,)).tolist() == (words % 2**20).tolist()


def test_seed_picks_a_new_seed_that_can_be_used_again():
    first, second, drawn = torch.seed(), torch.seed(), torch.rand(5)
    assert first != second == torch.initial_seed()
    torch.manual_seed(second)
    assert torch.equal(torch.rand(5), drawn)


RESTORERS = {
    "state": lambda generator: torch.Generator().set_state(generator.get_state()),
    "clone_state": torch.Generator.clone_state,
    "deepcopy": copy.deepcopy,
    "pickle": lambda generator: pickle.loads(pickle.dumps(generator)),
}


@pytest.mark.parametrize("used", [0, 3, 624, 1000])  # 3 leaves a spare normal number
@pytest.mark.parametrize("how", RESTORERS)
def test_a_copy_carries_on_from_the_same_place(how, used):
    generator = torch.Generator().manual_seed(2**40 + 1)
    torch.randn(used, generator=generator)
    twin = RESTORERS[how](generator)
    assert twin.initial_seed() == 2**40 + 1
    for count in (1, 700):
        assert torch.equal(torch.randn(count, generator=twin), torch.randn(count, generator=generator))


def test_a_refused_state_or_draw_leaves_the_stream_alone():
    before = torch.get_rng_state()
    mistakes = [
        (TypeError, lambda: torch.set_rng_state(before.float())),
        (RuntimeError, lambda: torch.set_rng_state(before[:-1])),
        (RuntimeError, lambda: torch.set_rng_state(torch.zeros_like(before))),
        (ValueError, lambda: torch.manual_seed(2**64)),
        (RuntimeError, lambda: torch.Generator("cuda")),
        (RuntimeError, lambda: torch.bernoulli(torch.tensor([0.5, 2]))),
        (RuntimeError, lambda: torch.multinomial(torch.tensor([[1.0, 1], [0, 0]]), 1)),
        (RuntimeError, lambda: torch.ones(1).expand(3).uniform_()),
    ]
    for error, mistake in mistakes:
        with pytest.raises(error):
            mistake()
        assert torch.equal(torch.get_rng_state(), before)


def test_meta_tensors_draw_nothing():
    before = torch.get_rng_state()
    F.dropout(torch.randn(5, device="meta").uniform_())
    assert torch.equal(torch.get_rng_state(), before)


def test_fork_rng_puts_the_stream_back():
    with pytest.raises(KeyError), torch.random.fork_rng():
        inside = torch.rand(3)
        torch.manual_seed(9)
        raise KeyError
    assert torch.equal(torch.random.fork_rng()(torch.rand)(3), inside)
    with torch.random.fork_rng(enabled=False):
        assert torch.equal(torch.rand(3), inside)
    assert not torch.equal(torch.rand(3), inside)


def test_binomial_at_the_edges():
    nan, inf = np.nan, np.inf
    count = torch.tensor([5, 0, 7, -5, 5, 5, 2.5, 5, nan, nan, 0, inf, inf])
    prob = torch.tensor([0, 0.5, 1, 0.5, -1, 2, 1, nan, 1, 0, nan, 0, 1])
    np.testing.assert_array_equal(torch.binomial(count, prob), [0, 0, 7, 0, 0, 5, 2, nan, nan, 0, 0, 0, inf])


def test_binomial_draws_only_from_its_generator():
    count, prob, before = torch.full((50,), 20.0), torch.tensor(0.5), torch.get_rng_state()
    first, second = (torch.binomial(count, prob, torch.Generator().manual_seed(3)) for _ in range(2))
    assert torch.equal(first, second)
    assert torch.equal(torch.get_rng_state(), before)
