"""Each masked function is the plain one, on the elements that are shown."""

import math

import pytest

import penlight as torch
from penlight import masked
from penlight.testing import assert_close

MASK = torch.tensor([[1, 0, 1, 1, 0], [0, 1, 1, 0, 0], [1, 1, 1, 1, 1]]).bool()


def values():
    torch.manual_seed(0)
    return torch.randn(3, 5, dtype=torch.float64).masked_fill(~MASK, math.nan).requires_grad_()


@pytest.mark.parametrize(
    "name", ["amax", "amin", "logsumexp", "mean", "median", "norm", "prod", "std", "sum", "var"]
)
def test_reductions(name):
    x, function = values(), getattr(masked, name)
    plain = (lambda row: row.logsumexp(0)) if name == "logsumexp" else getattr(torch, name)
    expected = torch.stack([plain(row[shown]) for row, shown in zip(x, MASK)])
    result = function(x, dim=1, mask=MASK)
    assert_close(result, expected)
    assert_close(torch.autograd.grad(result.sum(), x), torch.autograd.grad(expected.sum(), x))
    assert_close(function(x, dim=-1, keepdim=True, dtype=torch.float32, mask=MASK), expected.float()[:, None])
    if name != "median":
        assert_close(function(x, mask=MASK), plain(x[MASK]))


@pytest.mark.parametrize("name", ["cumprod", "cumsum", "log_softmax", "softmax", "softmin"])
def test_functions_along_a_dimension(name):
    x, plain = values(), getattr(torch, name, None) or getattr(torch.nn.functional, name)
    expected = torch.cat([plain(row[shown], 0) for row, shown in zip(x, MASK)])
    assert_close(getattr(masked, name)(x, 1, mask=MASK)[MASK], expected)


def test_integers_places_and_rows_with_nothing_shown():
    x, some = torch.tensor([[5, -2, 7], [1, 9, 3]]), torch.tensor([True, True, False])
    assert masked.argmax(x, 1, mask=some).tolist() == [0, 1] and masked.argmin(x, mask=~some).item() == 5
    assert masked.median(x, mask=some).tolist() == [-2, 1] and masked.amax(x, 0, mask=some)[2] == -(2**63)
    assert masked.mean(x.float(), 0, mask=some).isnan().tolist() == [False, False, True]
    assert masked.var(x.float(), 1, False, mask=some).tolist() == [12.25, 16]
    assert_close(masked.normalize(x.float(), 1, 1, mask=some)[1], torch.tensor([0.1, 0.9, 0]))
    assert masked.logaddexp(x.float(), x.float() * 2, other_mask=some)[:, 2].tolist() == [7, 3]
    with pytest.raises(ValueError, match="floating-point"):
        masked.mean(x, mask=some)
