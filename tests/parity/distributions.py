"""What distributions, their transforms and their divergences compute, written for either library."""

import itertools

from tests.distributions.cases import CASES, SCALARS, TRANSFORMS
from tests.parity.trajectories import plain, wave

# The draws that follow PyTorch's stream. The others use another method.
SAME_DRAWS = """
    Bernoulli Categorical Cauchy ContinuousBernoulli Exponential GeneralizedPareto Geometric Gumbel HalfCauchy
    HalfNormal Independent Laplace LogNormal LogisticNormal LowRankMultivariateNormal MixtureSameFamily
    Multinomial MultivariateNormal Normal OneHotCategorical OneHotCategoricalStraightThrough Pareto Poisson
    Kumaraswamy RelaxedBernoulli RelaxedOneHotCategorical TransformedDistribution Uniform Weibull
"""


# Where PyTorch approximates, errs or has no answer, which tests/distributions checks in other ways, and
# where its repr lists other parameters.
LEFT_OUT = {
    "Kumaraswamy": "mode",
    "VonMises": "log_prob stddev",
    "ContinuousBernoulli-logits": "cdf icdf draws",
    "Multinomial-logits": "repr",
    "MixtureSameFamily": "repr",
    "MixtureSameFamily-vectors": "repr",
    "OneHotCategorical": "repr",
    "OneHotCategoricalStraightThrough": "repr",
}
NO_DIVERGENCE = ("Wishart", "TransformedDistribution-vectors")


def tools(torch):
    return torch.distributions, lambda values: torch.tensor(values, dtype=torch.float64)


def attempted(compute):
    try:
        return compute()
    except NotImplementedError:
        return "not implemented"


def a_value(torch, it, name):
    if it.support.is_discrete:
        return it.mode if it.has_enumerate_support else it.mean.floor()
    if name.startswith("Mixture") or name.startswith("Transformed"):
        torch.manual_seed(1)
        return it.sample()
    support = torch.distributions.constraints.greater_than(it.loc) if "Generalized" in name else it.support
    onto = torch.distributions.transform_to(support)
    return onto(wave(torch, onto.inverse_shape((3, *it.batch_shape, *it.event_shape)), 0.3, "float64"))


def distribution_run(torch, name):
    torch.set_default_dtype(torch.float64)  # which PyTorch's GeneralizedPareto needs for float64 parameters
    try:
        facts = facts_of(torch, CASES[name](*tools(torch)), name)
    finally:
        torch.set_default_dtype(torch.float32)
    return plain(
        torch, {key: fact for key, fact in facts.items() if key not in LEFT_OUT.get(name, "").split()}
    )


def facts_of(torch, it, name):
    facts = {"repr": repr(it), "support": type(it.support).__name__, "keys": list(it.arg_constraints)}
    x = a_value(torch, it, name)
    for key in (
        "batch_shape",
        "event_shape",
        "has_rsample",
        "has_enumerate_support",
        "mean",
        "mode",
        "stddev",
    ):
        facts[key] = attempted(lambda: getattr(it, key))  # noqa: B023
    for key, *args in [
        ("log_prob", x),
        ("cdf", x),
        ("icdf", x.new_tensor(0.3)),
        ("entropy",),
        ("enumerate_support",),
    ]:
        facts[key] = attempted(lambda: getattr(it, key)(*args))  # noqa: B023
    if type(it).__name__ in SAME_DRAWS.split():
        torch.manual_seed(0)
        facts["draws"] = [it.sample((3,)), it.sample((9, 2))]
    return facts


def transform_run(torch, name):
    it, x = TRANSFORMS[name](*tools(torch)), wave(torch, (2, 3, 3), 0.3, "float64")
    y = it(x)
    ranks = it.domain.event_dim, it.codomain.event_dim
    return plain(torch, [y, it.inv(y), attempted(lambda: it.log_abs_det_jacobian(x, y)), it.bijective, ranks])


def divergence_run(torch, first):
    d, t = tools(torch)
    results = {}
    for second, at in itertools.product(SCALARS, (0, 1)):
        p, q = (
            getattr(d, first)(*map(t, SCALARS[first][at])),
            getattr(d, second)(*map(t, SCALARS[second][1 - at])),
        )
        results[f"{second}-{at}"] = attempted(lambda: d.kl_divergence(p, q).item())  # noqa: B023
    return results


def self_divergence_run(torch, name):
    d, t = tools(torch)
    other = CASES[name](d, lambda values: t(values) * (1 if values == 11 else 1.2))
    return plain(torch, attempted(lambda: d.kl_divergence(CASES[name](d, t), other)))


RUNS = {
    **{f"distribution-{name}": (distribution_run, name) for name in CASES},
    **{f"transform-{name}": (transform_run, name) for name in TRANSFORMS},
    **{f"divergences-{name}": (divergence_run, name) for name in SCALARS},
    **{f"divergence-{name}": (self_divergence_run, name) for name in CASES if name not in NO_DIVERGENCE},
}
