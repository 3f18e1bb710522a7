"""Probability distributions with densities, differentiable samples and divergences."""

import sys

from penlight._names import discovery
from penlight.distributions import _cross_divergences, _divergences, constraints, relaxed, transforms
from penlight.distributions.categorical import (
    Categorical,
    Multinomial,
    OneHotCategorical,
    OneHotCategoricalStraightThrough,
)
from penlight.distributions.combinators import Independent, MixtureSameFamily, TransformedDistribution
from penlight.distributions.constraint_registry import biject_to, transform_to
from penlight.distributions.counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from penlight.distributions.distribution import Distribution, ExponentialFamily
from penlight.distributions.extremes import GeneralizedPareto, Gumbel, Pareto, Weibull
from penlight.distributions.folded import HalfCauchy, HalfNormal, LogisticNormal, LogNormal
from penlight.distributions.gamma import Chi2, Exponential, FisherSnedecor, Gamma, InverseGamma
from penlight.distributions.kl import kl_divergence, register_kl
from penlight.distributions.location_scale import Cauchy, Laplace, Normal, StudentT, Uniform
from penlight.distributions.matrices import LKJCholesky, Wishart
from penlight.distributions.multivariate_normal import LowRankMultivariateNormal, MultivariateNormal
from penlight.distributions.proportions import Beta, ContinuousBernoulli, Dirichlet, Kumaraswamy
from penlight.distributions.relaxed import RelaxedBernoulli, RelaxedOneHotCategorical
from penlight.distributions.transforms import *  # noqa: F403
from penlight.distributions.von_mises import VonMises

# PyTorch has a module for each distribution, which programs import. Each is a name for its family's module.
_FAMILIES = {
    "categorical": "multinomial one_hot_categorical",
    "combinators": "independent mixture_same_family transformed_distribution",
    "counts": "bernoulli binomial geometric negative_binomial poisson",
    "distribution": "exp_family",
    "extremes": "generalized_pareto gumbel pareto weibull",
    "folded": "half_cauchy half_normal log_normal logistic_normal",
    "gamma": "chi2 exponential fishersnedecor inverse_gamma",
    "location_scale": "cauchy laplace normal studentT uniform",
    "matrices": "lkj_cholesky wishart",
    "multivariate_normal": "lowrank_multivariate_normal",
    "proportions": "beta continuous_bernoulli dirichlet kumaraswamy",
    "relaxed": "relaxed_bernoulli relaxed_categorical",
}
_ODD_NAMES = {
    "exp_family": "ExponentialFamily",
    "one_hot_categorical": "OneHotCategoricalStraightThrough",
    "relaxed_bernoulli": "LogitRelaxedBernoulli",
    "relaxed_categorical": "ExpRelaxedCategorical RelaxedOneHotCategorical",
}
# Classes take the modules that PyTorch's pickles name.
_root = Distribution.__module__.partition(".")[0]  # which is `torch` under the alias
for _family, _aliases in _FAMILIES.items():
    _home = sys.modules[f"{__name__}.{_family}"]  # after an interrupted import it is not bound here
    for _alias in _aliases.split():
        globals()[_alias] = sys.modules[f"{__name__}.{_alias}"] = _home
        _names = [_alias.replace("_", "").lower(), *_ODD_NAMES.get(_alias, "").lower().split()]
        for _name, _value in vars(_home).items():
            if _name.lower() in _names and isinstance(_value, type):
                _value.__module__ = f"{_root}.distributions.{_alias}"
for _value in vars(transforms).values():
    if isinstance(_value, type):
        _value.__module__ = f"{_root}.distributions.transforms"


__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Distribution", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma", "GeneralizedPareto",
    "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "InverseGamma", "Kumaraswamy",
    "LKJCholesky", "Laplace", "LogNormal", "LogisticNormal", "LowRankMultivariateNormal", "MixtureSameFamily",
    "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal", "OneHotCategorical",
    "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "RelaxedBernoulli", "RelaxedOneHotCategorical",
    "StudentT", "TransformedDistribution", "Uniform", "VonMises", "Weibull", "Wishart", "biject_to",
    "kl_divergence", "register_kl", "transform_to",
]  # fmt: skip
__all__ += transforms.__all__

discovery.explain_gaps(__name__)
