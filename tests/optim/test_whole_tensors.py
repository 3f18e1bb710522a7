"""Adafactor, Muon and weight averaging."""

import pytest

import penlight as torch
from penlight import nn, optim
from penlight.optim import swa_utils
from penlight.testing import assert_close


def test_adafactor_is_exact_for_a_gradient_of_rank_one():
    param = nn.Parameter(torch.full((3, 4), 2.0))
    param.grad = torch.randn(3, 1) * torch.randn(4)
    optimizer = optim.Adafactor([param], lr=0.1)
    optimizer.step()
    assert_close(param, 2 - 0.2 * param.grad.sign())
    assert sum(x.numel() for x in optimizer.state[param].values()) == 1 + 3 + 4


@pytest.mark.parametrize("shape", [(3, 12), (12, 3)])
def test_muon_steps_along_the_nearest_orthogonal_matrix(shape):
    param = nn.Parameter(torch.zeros(shape))
    param.grad = torch.randn(shape)
    optim.Muon([param], lr=1, ns_coefficients=(1.5, -0.5, 0), ns_steps=12).step()
    left, _, right = torch.linalg.svd(param.grad, full_matrices=False)
    assert_close(param, -left @ right * (2 if shape[0] == 12 else 1), atol=0.03, rtol=0)


def test_what_cannot_be_optimized_is_refused():
    with pytest.raises(ValueError, match="matrices"):
        optim.Muon(nn.Linear(2, 2).parameters())
    with pytest.raises(ValueError, match="d is"):
        optim.Adafactor([torch.ones(1)], d=0.5)
    with pytest.raises(ValueError, match="dense"):
        optim.SparseAdam([torch.ones(1).to_sparse()])


@pytest.mark.parametrize(
    ("options", "expected"), [({}, 3), ({"avg_fn": swa_utils.get_ema_avg_fn(0.5)}, 3.75)]
)
def test_averages(options, expected):
    model = nn.BatchNorm1d(1)
    averaged = swa_utils.AveragedModel(model, **options)
    for value in (1, 2, 6):
        nn.init.constant_(model.weight, value), model.running_mean.fill_(value)
        averaged.update_parameters(model)
    assert (averaged.module.weight.item(), averaged.module.running_mean.item()) == (expected, 6)
    swa_utils.update_bn([torch.tensor([[0.0], [2]]), torch.tensor([[2.0], [4]])], averaged.eval())
    assert (averaged.module.running_mean.item(), averaged.module.momentum, averaged.training) == (
        2,
        0.1,
        False,
    )
