"""Distributions and transforms to test, written for either library. `t` makes a float64 tensor."""

COVARIANCE = [[2.0, 0.3, -0.4], [0.3, 1.0, 0.2], [-0.4, 0.2, 0.7]]
FACTOR = [[1.2, 0, 0], [0.4, 0.8, 0], [-0.3, 0.1, 0.5]]
LOC, SCALE, SHAPE, CHANCE = [0.5, -1.0], [0.7, 2.0], [0.6, 4.5], [0.2, 0.7]
WEIGHTS, VECTORS = [[1.0, 3.0, 2.0], [0.5, 0.2, 4.0]], [[0.5, -1.0, 0.0], [1.0, 2.0, -0.3]]

# Each has the batch shape (2,).
CASES = {
    **{
        name: lambda d, t, name=name, parameters=parameters: getattr(d, name)(*map(t, parameters))
        for name, *parameters in [
            ("Bernoulli", CHANCE),
            ("Beta", SHAPE, SCALE),
            ("Binomial", 11, CHANCE),
            ("Categorical", WEIGHTS),
            ("Cauchy", LOC, SCALE),
            ("Chi2", SHAPE),
            ("ContinuousBernoulli", CHANCE),
            ("Dirichlet", WEIGHTS),
            ("Exponential", SCALE),
            ("FisherSnedecor", SHAPE, [3.0, 12.0]),
            ("Gamma", SHAPE, SCALE),
            ("GeneralizedPareto", LOC, SCALE, [0.2, -0.3]),
            ("Geometric", CHANCE),
            ("Gumbel", LOC, SCALE),
            ("HalfCauchy", SCALE),
            ("HalfNormal", SCALE),
            ("InverseGamma", SHAPE, SCALE),
            ("Kumaraswamy", SHAPE, SCALE),
            ("Laplace", LOC, SCALE),
            ("LogNormal", LOC, SCALE),
            ("LogisticNormal", VECTORS, 0.7),
            ("LowRankMultivariateNormal", VECTORS, [[1.0, 0.2], [-0.5, 0.3], [0.1, 0.9]], WEIGHTS),
            ("MultivariateNormal", VECTORS, COVARIANCE),
            ("NegativeBinomial", SHAPE, CHANCE),
            ("Normal", LOC, SCALE),
            ("OneHotCategorical", WEIGHTS),
            ("OneHotCategoricalStraightThrough", WEIGHTS),
            ("Pareto", SCALE, SHAPE),
            ("Poisson", SHAPE),
            ("RelaxedBernoulli", 0.8, CHANCE),
            ("RelaxedOneHotCategorical", 0.8, WEIGHTS),
            ("StudentT", [1.5, 6.0], LOC, SCALE),
            ("Uniform", LOC, SCALE),
            ("VonMises", LOC, SHAPE),
            ("Weibull", SCALE, [1.2, 4.5]),
            ("Wishart", [4.5, 7.0], COVARIANCE),
        ]
    },
    **{
        f"{name}-logits": lambda d, t, name=name, first=first, logits=logits: getattr(d, name)(
            *first, logits=t(logits)
        )
        for name, logits, *first in [
            ("Bernoulli", LOC),
            ("Binomial", LOC, 300),
            ("Categorical", VECTORS),
            ("ContinuousBernoulli", [0.003, 6.0]),
            ("Geometric", LOC),
            ("Multinomial", VECTORS, 6),
        ]
    },
    "GeneralizedPareto-flat": lambda d, t: d.GeneralizedPareto(t(LOC), t(SCALE), t(0.0)),
    "LKJCholesky": lambda d, t: d.LKJCholesky(4, t(SHAPE)),
    "MultivariateNormal-factor": lambda d, t: d.MultivariateNormal(t(VECTORS), scale_tril=t(FACTOR)),
    "MultivariateNormal-precision": lambda d, t: d.MultivariateNormal(
        t(VECTORS[0]), None, t([COVARIANCE] * 2)
    ),
    "Independent": lambda d, t: d.Independent(d.Normal(t(VECTORS), t(WEIGHTS)), 1),
    "MixtureSameFamily": lambda d, t: d.MixtureSameFamily(
        d.Categorical(t(WEIGHTS)), d.Normal(t(VECTORS), 0.5)
    ),
    "MixtureSameFamily-vectors": lambda d, t: d.MixtureSameFamily(
        d.Categorical(t([CHANCE, SCALE])), d.MultivariateNormal(t([VECTORS, WEIGHTS]), t(COVARIANCE))
    ),
    "TransformedDistribution": lambda d, t: d.TransformedDistribution(
        d.Normal(t(0.1), t(0.5)), [d.AffineTransform(t(LOC), t([0.5, -1.0])), d.TanhTransform()]
    ),
    "TransformedDistribution-vectors": lambda d, t: d.TransformedDistribution(
        d.Normal(t(VECTORS), 0.5), [d.StickBreakingTransform(), d.ReshapeTransform((4,), (2, 2))]
    ),
}

# Each maps tensors of shape (2, 3, 3).
TRANSFORMS = {
    **{
        name: lambda d, t, name=name: getattr(d, f"{name}Transform")()
        for name in (
            "Abs",
            "CorrCholesky",
            "Exp",
            "LowerCholesky",
            "PositiveDefinite",
            "Sigmoid",
            "Softmax",
            "Softplus",
            "StickBreaking",
            "Tanh",
        )
    },
    "Affine": lambda d, t: d.AffineTransform(t(VECTORS[0]), t(WEIGHTS[0]) - 1.5, event_dim=1),
    "Cat": lambda d, t: d.CatTransform([d.ExpTransform(), d.AffineTransform(1, -2)], -1, [1, 2]),
    "Compose": lambda d, t: d.ComposeTransform(
        [d.SoftplusTransform(), d.PowerTransform(t(-2.0)), d.StickBreakingTransform()]
    ),
    "CumulativeDistribution": lambda d, t: d.CumulativeDistributionTransform(d.Normal(t(0.5), 2.0)),
    "Independent": lambda d, t: d.IndependentTransform(d.SigmoidTransform(), 2),
    "Inverse": lambda d, t: d.ComposeTransform([d.ExpTransform(), d.SoftplusTransform().inv]),
    "Reshape": lambda d, t: d.ReshapeTransform((3, 3), (9,)),
    "Stack": lambda d, t: d.StackTransform([d.ExpTransform(), d.TanhTransform()], 0),
}

# Two of each kind, so that each can be the first or the second in a divergence.
SCALARS = {
    "Beta": [(2.0, 3.0), (1.5, 1.2)],
    "Cauchy": [(0.3, 0.5), (1.0, 2.0)],
    "ContinuousBernoulli": [(0.2,), (0.9,)],
    "Exponential": [(2.0,), (0.5,)],
    "Gamma": [(2.5, 2.0), (1.3, 0.7)],
    "Gumbel": [(0.3, 0.5), (1.0, 2.0)],
    "HalfNormal": [(0.5,), (2.0,)],
    "Laplace": [(0.3, 0.5), (1.0, 2.0)],
    "LogNormal": [(0.3, 0.5), (1.0, 2.0)],
    "Normal": [(0.3, 0.5), (1.0, 2.0)],
    "Pareto": [(0.5, 6.0), (0.1, 5.0)],
    "Uniform": [(0.2, 0.7), (-1.0, 2.0)],
}
