"""A seed gives PyTorch's numbers, and leaves the generator where PyTorch leaves it. See docs/tensors.md."""

import pytest

FLOATS = ("float32", "float64", "float16", "bfloat16")
INEXACT = (*FLOATS, "complex64", "complex128")
# Around a group of 16 normal numbers, the generator's 624 words and a batch of 1024.
SIZES = (0, 1, 7, 15, 16, 17, 33, 700, 1025, 3000)


def draws(templates, dtypes, sizes):
    """`x` is a tensor of numbers in [0, 1). A draw of integers follows, to show the generator's position."""
    return [
        f"n, d = {size}, torch.{dtype}; x = torch.rand(n).to(d); {template}, torch.randint(1000, (2,))"
        for template in templates
        for dtype in dtypes
        for size in sizes
    ]


def test_uniform_numbers_are_equal(pytorch):
    templates = ("torch.rand(n, dtype=d)", "torch.rand_like(x)", "x.uniform_(-3, 0.7)")
    pytorch.check(draws(templates, INEXACT, SIZES), exact=True)


def test_normal_numbers_are_equal_but_for_rounding(pytorch):
    templates = ("torch.randn(n, dtype=d), torch.randn(3)", "torch.randn_like(x)", "x.normal_(2, 0.3)")
    pytorch.check(draws(templates, INEXACT, SIZES))


def test_integers_are_equal(pytorch):
    highs = ("2**24", "2**28 - 1", "2**28", "2**32 - 1", "2**32", "2**32 + 1", "2**63 - 1")
    ranges = [f"torch.randint({low}, {high}, (n,), dtype=d)" for high in highs for low in (0, f"-({high})")]
    pytorch.check(draws(ranges, ("int64", "int32"), (9,)), exact=True)
    pytorch.check(draws(ranges[:-2], ("float32",), (9,)), exact=True)
    fills = [f"x.random_({bounds})" for bounds in ("", "2", "0, None", "-1, None")]
    pytorch.check(draws(["x.random_(-2**63, None)"], ("int64",), (9,)), exact=True)
    pytorch.check(draws(fills, ("bool", "uint8", "int8", "int16", "int32", "int64"), (9,)), exact=True)
    pytorch.check(
        draws(("x.random_()", "x.random_(-5, 5)", "torch.randint_like(x, 9)"), FLOATS, (9,)), exact=True
    )


def test_permutations_are_equal(pytorch):
    sizes = (0, 1, 2, 100, 40000)
    pytorch.check(draws(["torch.randperm(n, dtype=d)"], ("int64", "int32", "float32"), sizes), exact=True)


@pytest.mark.parametrize(
    "templates",
    [
        ("torch.bernoulli(x, out=x > 0)", "x.geometric_(0.2)", "torch.poisson(x * 30)"),
        ("x.exponential_(2)", "x.cauchy_(1, 2)", "x.log_normal_(0, 0.5)", "torch.nn.init.trunc_normal_(x)"),
        ("torch.normal(x, x)", "torch.normal(x, 2)", "torch.normal(1, x)", "torch.normal(1, 2, (n,))"),
        [f"torch.multinomial(x.expand(3, n), {k}, {again})" for k in (1, 3) for again in (False, True)],
        ("F.gumbel_softmax(x)", "F.rrelu(x - 0.5, training=True)"),
    ],
    ids=["counts", "continuous", "normal", "multinomial", "activations"],
)
def test_other_draws_are_equal_but_for_rounding(pytorch, templates):
    pytorch.check(draws(templates, ("float32", "float64"), (5, 40)))


def test_gamma_and_binomial_draws(pytorch):
    families = """Gamma(c,2) Beta(c,c.flip(0)) Dirichlet(c) Chi2(c) InverseGamma(c+1,2) StudentT(c+2)
        FisherSnedecor(c+1,5) NegativeBinomial(c,0.4)
        Binomial(c.ceil(),0.2) Binomial(c.ceil()*40,0.7) Binomial(c.ceil(),0.5)"""
    pytorch.check(
        f"c = torch.logspace(-1, 2, 30).to(torch.{dtype}); "
        f"torch.distributions.{family}.sample((9,)).float(), torch.rand(2)"
        for family in families.split()
        for dtype in ("float32", "float64")
    )


def test_generators_seeds_and_states(pytorch):
    seeds = ("-1", "2**32 + 5", "2**64 - 1", "np.int64(3)", "2**64", "1.5", "None")
    pytorch.check(f"g = torch.manual_seed({seed}); g.initial_seed(), torch.rand(3)" for seed in seeds)
    pytorch.check(
        """
        g = torch.Generator(); g.initial_seed(), g.device, torch.rand(3, generator=g), torch.rand(3)
        torch.Generator().manual_seed(1.5)
        torch.rand(3, generator=0)
        torch.rand(624); torch.get_rng_state()
        torch.rand(700); torch.get_rng_state()
        torch.randn(3); s = torch.get_rng_state(); torch.randn(9); torch.set_rng_state(s); torch.randn(3)
        torch.set_rng_state(torch.zeros(5056))
        torch.set_rng_state(torch.zeros(5056, dtype=torch.uint8))
        torch.set_rng_state(torch.get_rng_state()[:-1])
        """
    )
