import itertools
import math

import pytest

import penlight as torch
from penlight import distributions as d
from penlight.distributions.kl import _KL_REGISTRY, _closest_rule
from tests.distributions.cases import CASES, SCALARS
from tests.distributions.test_distributions import optional, t


def integrated(p, q):
    """By the trapezoid rule after a change of variables onto p's support."""
    z = torch.linspace(-4, 4, 4001, dtype=torch.float64)
    u = z.sinh() * (3 if p.support is d.constraints.real else 1)
    onto = d.biject_to(p.support)
    x = onto(u)
    weights = (p.log_prob(x) + onto.log_abs_det_jacobian(u, x)).exp() * z.cosh()
    x, weights = x[weights > 1e-200], weights[weights > 1e-200]
    if not q.support.check(x).all():
        return math.inf
    return ((p.log_prob(x) - q.log_prob(x)) @ weights / weights.sum()).item()


@pytest.mark.parametrize("first", sorted(SCALARS.keys() - {"Cauchy"}))
def test_scalars_against_integration(first):
    compared = 0
    for second, at in itertools.product(SCALARS, (0, 1)):
        p, q = (
            getattr(d, first)(*map(t, SCALARS[first][at])),
            getattr(d, second)(*map(t, SCALARS[second][1 - at])),
        )
        if (found := optional(lambda: d.kl_divergence(p, q))) is not None:  # noqa: B023
            assert found.item() == pytest.approx(integrated(p, q), rel=1e-4), (second, at)
            compared += 1
    assert compared >= 2


PAIRS = [
    *(
        (name, name)
        for name in ["Bernoulli", "Categorical", "Cauchy", "Chi2", "Dirichlet", "Geometric", "Independent"]
    ),
    *((name, name) for name in ["Binomial-logits", "OneHotCategorical", "Poisson", "Wishart"]),
    *itertools.product(["MultivariateNormal-factor", "LowRankMultivariateNormal"], repeat=2),
    ("Bernoulli", "Poisson"),
]


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_the_rest_against_sampling(first, second):
    p, q = CASES[first](d, t), CASES[second](d, lambda values: t(values) * 1.2).expand((3, 2))
    x = p.sample((4000, 1))
    ratios, found = p.log_prob(x) - q.log_prob(x), d.kl_divergence(p, q)
    assert found.shape == (3, 2)
    assert ((ratios.mean(0) - found).abs() <= 4.5 * ratios.std(0) / len(x) ** 0.5 + 1e-12).all()


def test_impossible_outcomes():
    some, more = d.Categorical(t([0, 1, 1])), d.Categorical(t([2, 1, 1]))
    assert d.kl_divergence(some, more).item() == pytest.approx(math.log(2))
    assert d.kl_divergence(more, some) == math.inf == d.kl_divergence(d.Bernoulli(0.5), d.Bernoulli(1.0))


def test_the_closest_rule_wins():
    class Special(d.Normal):
        pass

    special, plain = Special(0.0, 1.0), d.Normal(1.0, 1.0)
    assert d.kl_divergence(special, plain) == 0.5
    try:
        d.register_kl(Special, d.Normal)(lambda p, q: "left")
        d.register_kl(d.Normal, Special)(lambda p, q: "right")
        assert (d.kl_divergence(special, plain), d.kl_divergence(plain, special)) == ("left", "right")
        with pytest.warns(RuntimeWarning, match="equally"):
            d.kl_divergence(special, special)
    finally:
        del _KL_REGISTRY[Special, d.Normal], _KL_REGISTRY[d.Normal, Special]
        _closest_rule.cache_clear()
    with pytest.raises(NotImplementedError, match="register_kl"):
        d.kl_divergence(plain, d.Cauchy(0.0, 1.0))
