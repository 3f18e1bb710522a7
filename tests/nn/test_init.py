"""Initialisers give the distributions and patterns that they promise."""

import math

import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F


@pytest.mark.parametrize(
    ("fill", "std"),
    [
        (nn.init.xavier_uniform_, math.sqrt(2 / 1200)),
        (nn.init.xavier_normal_, math.sqrt(2 / 1200)),
        (nn.init.kaiming_uniform_, math.sqrt(2 / 400)),
        (lambda weight: nn.init.kaiming_normal_(weight, mode="fan_out", nonlinearity="linear"), 800**-0.5),
    ],
)
def test_spread_follows_the_fans(fill, std):
    weight = fill(nn.Parameter(torch.empty(200, 100, 4)))
    assert weight.std().item() == pytest.approx(std, rel=0.02)
    assert weight.grad_fn is None


@pytest.mark.parametrize(("a", "b"), [(-1, 2), (2, 4)])
def test_truncated_normal_has_the_right_bounds_and_mean(a, b):
    draws = nn.init.trunc_normal_(torch.empty(20_000), a=a, b=b)
    mass = (math.erf(b / math.sqrt(2)) - math.erf(a / math.sqrt(2))) / 2
    mean = (math.exp(-a * a / 2) - math.exp(-b * b / 2)) / math.sqrt(2 * math.pi) / mass
    assert a <= draws.min().item() <= draws.max().item() <= b
    assert draws.mean().item() == pytest.approx(mean, abs=0.02)


def test_dirac_makes_a_convolution_the_identity():
    x = torch.randn(1, 4, 5)
    assert torch.equal(F.conv1d(x, nn.init.dirac_(torch.empty(4, 2, 3), 2), padding=1, groups=2), x)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal_has_orthonormal_rows_or_columns(shape):
    matrix = nn.init.orthogonal_(torch.empty(shape), gain=2)
    gram = matrix @ matrix.t() if shape[0] == 3 else matrix.t() @ matrix
    assert torch.allclose(gram, 4 * torch.eye(3), atol=1e-5)


def test_sparse_zeroes_a_share_of_each_column():
    assert (nn.init.sparse_(torch.empty(10, 3), 0.25) == 0).sum(0).tolist() == [3, 3, 3]


def test_a_seed_gives_pytorchs_weights():
    torch.manual_seed(0)
    layer = nn.Linear(2, 1)
    assert layer.weight[0].tolist() == pytest.approx([-0.0052940, 0.3793229], abs=1e-6)
    assert layer.bias.item() == pytest.approx(-0.5819808, abs=1e-6)
