import pytest

import penlight as torch
from penlight import distributions as d
from penlight.distributions import constraints as c
from tests.distributions.cases import TRANSFORMS
from tests.distributions.test_distributions import t


@pytest.mark.parametrize("name", TRANSFORMS)
def test_inverse_shapes_and_jacobian(name):
    transform, x = TRANSFORMS[name](d, t), torch.rand(2, 3, 3, dtype=torch.float64) * 2 - 0.9
    y = transform(x)
    assert transform.codomain.check(y).all() and transform.inv.inv is transform
    assert transform.forward_shape(x.shape) == y.shape and transform.inverse_shape(y.shape) == x.shape
    torch.testing.assert_close(transform(transform.inv(y)), y)
    if transform.bijective:
        torch.testing.assert_close(transform.inv(y), x)
        free = {"CorrCholesky": lambda y: d.utils.tril_matrix_to_vec(y, -1)}.get(name, lambda y: y)
        free = (lambda y: y[..., :-1]) if name in ("StickBreaking", "Compose") else free
        jacobian = torch.func.jacrev(lambda x: free(transform(x)))(x).reshape(18, 18)
        logs = transform.log_abs_det_jacobian(x, y)
        assert logs.shape == x.shape[: 3 - transform.domain.event_dim]
        torch.testing.assert_close(logs.sum(), jacobian.slogdet().logabsdet)
        torch.testing.assert_close(transform.inv.log_abs_det_jacobian(y, x), -logs)


def test_the_cache_inverts_what_rounding_has_lost():
    x, squash = torch.tensor([30.0]), d.TanhTransform().with_cache()
    assert squash.inv(squash(x)) is x and d.TanhTransform().inv(squash(x)).isinf()
    assert d.TransformedDistribution(d.Normal(x, 1.0), squash).log_prob(squash(x)).isfinite()


def test_equality():
    assert d.AffineTransform(t([1, 2]), 3).inv == d.AffineTransform(t([1, 2]), 3).inv
    assert d.AffineTransform(t([1, 2]), 3) != d.AffineTransform(t([1, 3]), 3) != d.ExpTransform()


@pytest.mark.parametrize(
    "constraint",
    [
        c.positive, c.less_than(-9), c.interval(t([5, 6, 7]), 8), c.half_open_interval(0, 1), c.simplex,
        c.corr_cholesky, c.independent(c.nonnegative, 2), c.cat([c.positive, c.real], -1, [2, 1]),
        c.stack([c.positive, c.unit_interval]), c.lower_cholesky, c.positive_definite,
        c.positive_semidefinite,
    ],
    ids=lambda constraint: type(constraint).__name__,
)  # fmt: skip
def test_the_registries_map_onto_each_set(constraint):
    x = torch.randn(2, 3, 3, dtype=torch.float64)
    assert not constraint.check(x).all() and constraint.check(d.transform_to(constraint)(x)).all()
    if constraint in (c.lower_cholesky, c.positive_definite, c.positive_semidefinite):
        with pytest.raises(NotImplementedError):
            d.biject_to(constraint)
    else:
        assert d.biject_to(constraint).bijective and constraint.check(d.biject_to(constraint)(x)).all()
