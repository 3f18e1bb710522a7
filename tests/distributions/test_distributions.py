import copy
import importlib
import math
import pickle

import numpy as np
import pytest
from scipy import special, stats

import penlight as torch
from penlight import distributions as d
from tests.distributions.cases import CASES, CHANCE, COVARIANCE, LOC, SCALE, SHAPE, VECTORS, WEIGHTS


def t(values):
    return torch.tensor(values, dtype=torch.float64)


loc, scale, shape, chance = map(np.array, (LOC, SCALE, SHAPE, CHANCE))
SCIPY = {  # each a family and its parameters
    "Bernoulli": (stats.bernoulli, chance),
    "Beta": (stats.beta, shape, scale),
    "Binomial": (stats.binom, 11, chance),
    "Binomial-logits": (stats.binom, 300, special.expit(loc)),
    "Cauchy": (stats.cauchy, loc, scale),
    "Chi2": (stats.chi2, shape),
    "Exponential": (stats.expon, 0, 1 / scale),
    "FisherSnedecor": (stats.f, shape, np.array([3, 12])),
    "Gamma": (stats.gamma, shape, 0, 1 / scale),
    "GeneralizedPareto": (stats.genpareto, np.array([0.2, -0.3]), loc, scale),
    "GeneralizedPareto-flat": (stats.genpareto, 0, loc, scale),
    "Geometric": (stats.geom, chance, -1),
    "Gumbel": (stats.gumbel_r, loc, scale),
    "HalfCauchy": (stats.halfcauchy, 0, scale),
    "HalfNormal": (stats.halfnorm, 0, scale),
    "InverseGamma": (stats.invgamma, shape, 0, scale),
    "Laplace": (stats.laplace, loc, scale),
    "LogNormal": (stats.lognorm, scale, 0, np.exp(loc)),
    "NegativeBinomial": (stats.nbinom, shape, 1 - chance),
    "Normal": (stats.norm, loc, scale),
    "Pareto": (stats.pareto, shape, 0, scale),
    "Poisson": (stats.poisson, shape),
    "StudentT": (stats.t, np.array([1.5, 6]), loc, scale),
    "Uniform": (stats.uniform, loc, scale - loc),
    "Weibull": (stats.weibull_min, np.array([1.2, 4.5]), 0, scale),
}
every_case = pytest.mark.parametrize("name", CASES)


def optional(compute):
    try:
        return compute()
    except NotImplementedError:
        return None


def assert_uniform(probabilities):
    assert stats.kstest(np.asarray(probabilities), "uniform").pvalue.min() > 1e-3


@pytest.mark.parametrize("name", SCIPY)
def test_against_scipy(name):
    ours, (family, *parameters) = CASES[name](d, t), SCIPY[name]
    x = ours.sample((3000,))
    discrete = ours.support.is_discrete
    np.testing.assert_allclose(
        ours.log_prob(x), (family.logpmf if discrete else family.logpdf)(x, *parameters), 1e-8
    )
    below = family.cdf(x, *parameters)
    assert_uniform(below - discrete * torch.rand_like(x).numpy() * ours.log_prob(x).exp().numpy())
    for found, expected in [
        (ours.mean, lambda: family.mean(*parameters)),
        (ours.variance, lambda: family.var(*parameters)),
        (optional(ours.entropy), lambda: family.entropy(*parameters)),
        (optional(lambda: ours.cdf(x)), lambda: below),
        (optional(lambda: ours.icdf(t(below))), lambda: x.numpy()),
    ]:
        if found is not None:
            finite = np.isfinite(expected())
            assert (found.isfinite().numpy() == finite).all()
            np.testing.assert_allclose(found.numpy()[finite], expected()[finite], 1e-6, 1e-9)


def test_vectors_and_matrices_against_scipy():
    for name, oracle in {
        "Dirichlet": stats.dirichlet(WEIGHTS[1]),
        "Multinomial-logits": stats.multinomial(6, special.softmax(VECTORS[1])),
        "MultivariateNormal": stats.multivariate_normal(VECTORS[1], COVARIANCE),
        "MultivariateNormal-precision": stats.multivariate_normal(VECTORS[0], np.linalg.inv(COVARIANCE)),
        "Wishart": stats.wishart(7, COVARIANCE),
    }.items():
        ours = CASES[name](d, t)
        x, log_prob = ours.sample(), getattr(oracle, "logpdf", None) or oracle.logpmf
        assert ours.log_prob(x)[1].item() == pytest.approx(log_prob(x[1].numpy())), name
        assert ours.entropy()[1].item() == pytest.approx(oracle.entropy()), name


@pytest.mark.parametrize("concentration", [1e-9, 0.6, 4.5, 1e4])
def test_von_mises(concentration):
    ours = d.VonMises(t(0.0), t(concentration))
    x = ours.sample((3000,))
    assert_uniform(stats.vonmises.cdf(x, concentration))
    np.testing.assert_allclose(ours.log_prob(x), stats.vonmises.logpdf(x, concentration), 1e-6)


def test_lkj_correlations_are_beta():
    factor = d.LKJCholesky(4, t(0.7)).sample((3000,))
    assert_uniform(stats.beta.cdf(((factor @ factor.mT)[:, [1, 3, 3], [0, 0, 2]] + 1) / 2, 1.7, 1.7))


@pytest.mark.parametrize("name", [name for name in CASES if name not in SCIPY])
def test_samples_follow_the_density(name):
    """The score has mean zero only if they do."""
    nudge = t(0.0).requires_grad_()
    ours = CASES[name](d, lambda values: t(values) * (1 + nudge * t(values).cos()))
    x = ours.sample((4000,))
    logs = ours.log_prob(x)
    probe = torch.ones_like(logs, requires_grad=True)
    (scores,) = torch.autograd.grad(torch.autograd.grad(logs, nudge, probe, create_graph=True), probe)
    checks = [(scores, 0), (-logs, optional(ours.entropy))]
    if (
        name != "VonMises"
        and "Categorical" not in name.split("-")
        and optional(lambda: ours.mean) is not None
    ):
        checks += [(x, ours.mean), ((x - ours.mean).square(), ours.variance)]
    for draws, expected in checks:
        if expected is not None:
            assert ((draws.mean(0) - expected).abs() <= 4.5 * draws.std(0) / len(x) ** 0.5 + 1e-12).all()


@every_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_shapes_expansion_and_copies(name, dtype):
    ours = CASES[name](d, lambda values: torch.tensor(values, dtype=dtype))
    wide = ours.expand((3, 2))
    x = wide.sample((4,))
    assert type(wide) is type(ours) and ours.batch_shape == (2,) and x.shape == (4, 3, 2, *ours.event_shape)
    assert ours.sample((0,)).shape == (0, 2, *ours.event_shape) and wide.support.check(x).all()
    logs = ours.log_prob(x)
    assert logs.shape == (4, 3, 2) and logs.dtype is dtype and x.dtype in (dtype, torch.int64)
    for other in (wide, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        torch.testing.assert_close(other.log_prob(x), logs)
    for read in (lambda it: it.mean, lambda it: it.variance, lambda it: it.entropy()):
        if (value := optional(lambda: read(ours))) is not None:  # noqa: B023
            torch.testing.assert_close(read(wide), value.expand(3, *value.shape), equal_nan=True)
    if ours.has_enumerate_support:
        torch.testing.assert_close(
            wide.log_prob(wide.enumerate_support()).exp().sum(0), logs.new_ones(3, 2), atol=1e-3, rtol=0
        )


@pytest.mark.parametrize("concentration", [0.02, 0.5, 1.0, 7.0, 3000.0])
def test_a_gamma_sample_moves_as_its_quantile(concentration):
    shapes = torch.full((200,), concentration, dtype=torch.float64, requires_grad=True)
    x = d.Gamma(shapes, 1.0).rsample()
    x.log().sum().backward()
    above, step = special.gammaincc(concentration, x.detach().numpy()), 1e-5 * concentration
    upper, lower = (np.log(special.gammainccinv(concentration + h, above)) for h in (step, -step))
    np.testing.assert_allclose(shapes.grad, (upper - lower) / (2 * step), 1e-5)


@pytest.mark.parametrize(
    "name", ["Beta", "Dirichlet", "Wishart", "Kumaraswamy", "ContinuousBernoulli", "Weibull"]
)
def test_the_gradient_of_samples_is_that_of_the_mean(name):
    nudge = t(0.0).requires_grad_()
    ours = CASES[name](d, lambda values: t(values) + nudge)
    (sampled,) = torch.autograd.grad(ours.rsample((8000,)).mean(0).flatten()[0], nudge, retain_graph=True)
    (exact,) = torch.autograd.grad(ours.mean.flatten()[0], nudge)
    assert (
        sampled.item() == pytest.approx(exact.item(), rel=0.05, abs=0.01) and not ours.sample().requires_grad
    )


def test_extreme_parameters():
    shares = d.Dirichlet(torch.full((3,), 1e-4)).sample((100,))
    assert (shares.amax(-1) > 0.5).all() and (shares > 0).all()
    assert d.Bernoulli(logits=t([math.inf, -math.inf])).log_prob(t([1, 0])).tolist() == [0, 0]
    masked = d.Categorical(logits=t([0, -math.inf, 0]))
    assert masked.entropy().item() == pytest.approx(math.log(2)) and 1 not in masked.sample((50,))
    assert d.Binomial(t([0, 9, 9]), t([0.5, 0, 1])).sample().tolist() == [0, 0, 9]
    assert d.Binomial(10**9, t(0.25)).sample().item() == pytest.approx(2.5e8, rel=1e-3)
    assert d.Gamma(t(math.nan), 1.0, validate_args=False).sample().isnan()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: d.Normal(0.0, -1.0),
        lambda: d.Normal(math.nan, 1.0),
        lambda: d.Normal([0.0], 1.0),
        lambda: d.Uniform(1.0, 0.0),
        lambda: d.Bernoulli(),
        lambda: d.Bernoulli(0.5, 0.0),
        lambda: d.Geometric(0.0),
        lambda: d.HalfNormal(-1.0),
        lambda: d.Categorical(t([-1.0, 3.0])),
        lambda: d.MultivariateNormal(t(LOC), t([[1, 2], [2, 1]])),
        lambda: d.Wishart(1.5, t(COVARIANCE)),
        lambda: d.Independent(d.Normal(0.0, 1.0), 1),
        lambda: d.Normal(0.0, 1.0).log_prob(0.5),
        lambda: d.Normal(t(LOC), 1.0).log_prob(torch.zeros(3)),
        lambda: d.Dirichlet(t(WEIGHTS)).log_prob(t([0.5, 0.5])),
        lambda: d.Categorical(t(SCALE)).log_prob(t(2)),
        lambda: d.Poisson(1.0).log_prob(t(0.5)),
    ],
)
def test_misuse_is_refused(misuse):
    with pytest.raises(ValueError):
        misuse()


def test_validation_can_be_off():
    assert d.Uniform(0.0, 1.0, validate_args=False).log_prob(t(2.0)) == -math.inf


def test_each_has_the_module_that_pytorch_gives_it():
    assert importlib.import_module("penlight.distributions.studentT").StudentT is d.StudentT
    assert d.Normal.__module__ == "penlight.distributions.normal"


def test_a_family_of_the_users_own_gets_entropy_and_divergence():
    class Wait(d.ExponentialFamily):
        _mean_carrier_measure = 0

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape, validate_args=False)

        _natural_params = property(lambda self: (-self.rate,))

        def _log_normalizer(self, x):
            return -(-x).log()

    a, b = t(SCALE), t(SHAPE)
    torch.testing.assert_close(Wait(a).entropy(), d.Exponential(a).entropy())
    torch.testing.assert_close(
        d.kl_divergence(Wait(a), Wait(b)), d.kl_divergence(d.Exponential(a), d.Exponential(b))
    )
    with pytest.raises(NotImplementedError, match="expand"):
        Wait(a).expand((3, 2))


def test_closed_forms_that_are_easy_to_get_wrong():
    peaked, grid = d.Kumaraswamy(t(4.5), t(2.0)), torch.linspace(0.001, 0.999, 999, dtype=torch.float64)
    assert peaked.mode.item() == pytest.approx(grid[peaked.log_prob(grid).argmax()].item(), abs=1e-3)
    assert d.VonMises(t(0.0), t(2.0)).variance.item() == pytest.approx(1 - special.i1(2) / special.i0(2))
    nearly_flat, exact = d.ContinuousBernoulli(logits=t(0.003)), (0.003 * grid).expm1() / math.expm1(0.003)
    torch.testing.assert_close(
        (nearly_flat.cdf(grid), nearly_flat.icdf(exact)), (exact, grid), atol=1e-9, rtol=0
    )
