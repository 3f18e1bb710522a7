"""A recurrent layer always computes with the weights it currently shows."""

import copy
import pickle

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from penlight.nn.utils import parametrize
from tests.oracles import array, assert_close, normed, numpy_gru, numpy_lstm, weights_of


@pytest.mark.beyond_torch
def test_weight_normed_lstm_can_be_deep_copied():
    """A deep copy of a weight-normalised LSTM works and is independent of the original."""
    lstm, x = nn.utils.weight_norm(nn.LSTM(3, 4), "weight_hh_l0"), torch.randn(4, 2, 3)
    expected = numpy_lstm(array(x), **weights_of(lstm))
    twin = copy.deepcopy(lstm)
    with torch.no_grad():
        lstm.weight_hh_l0_g.zero_()
    assert_close(twin(x)[0], expected)


def test_pickled_weight_normed_gru_still_follows_its_gain():
    """After pickling, the weight is still computed from g and v."""
    gru = pickle.loads(pickle.dumps(nn.utils.weight_norm(nn.GRU(3, 4), "weight_ih_l0")))
    x, weights = torch.randn(4, 2, 3), weights_of(gru)
    with torch.no_grad():
        gru.weight_ih_l0_g.mul_(2)
    weights["w_ih"] *= 2
    assert_close(gru(x)[0], numpy_gru(array(x), **weights))


def test_parametrized_lstm_uses_fresh_weights_after_each_step():
    """A parametrization is evaluated again after the optimizer moves its source."""

    class Squash(nn.Module):
        def forward(self, weight):
            return weight.tanh()

    lstm, x = nn.LSTM(3, 4), torch.randn(4, 2, 3)
    parametrize.register_parametrization(lstm, "weight_hh_l0", Squash())
    source = lstm.parametrizations.weight_hh_l0.original
    start, optimizer = array(source), torch.optim.SGD([source], lr=1.0)
    for _ in range(3):
        output = lstm(x)[0]
        assert_close(output, numpy_lstm(array(x), **{**weights_of(lstm), "w_hh": np.tanh(array(source))}))
        optimizer.zero_grad()
        output.sum().backward()
        optimizer.step()
    assert np.abs(array(source) - start).max() > 0.01


def test_weight_drop_with_a_new_mask_each_pass():
    """A plain tensor set in place of a weight is used, and passes gradients to its source."""
    lstm, x = nn.LSTM(3, 4), torch.randn(4, 2, 3)
    weights, source = weights_of(lstm), lstm.weight_hh_l0
    del lstm.weight_hh_l0
    for _ in range(2):
        mask = (torch.rand(16, 4) < 0.5).float()
        lstm.weight_hh_l0 = source * mask
        lstm.flatten_parameters()
        output = lstm(x)[0]
        assert_close(output, numpy_lstm(array(x), **{**weights, "w_hh": weights["w_hh"] * array(mask)}))
        (gradient,) = torch.autograd.grad(output.sum(), source)
        assert (gradient != 0).tolist() == (mask != 0).tolist()


def test_functional_call_swaps_rnn_weights_for_one_call_only():
    """functional_call computes with the given weights and then restores the layer's own."""
    gru, donor, x = nn.GRU(3, 4), nn.GRU(3, 4), torch.randn(4, 2, 3)
    own = weights_of(gru)
    output = torch.func.functional_call(gru, dict(donor.named_parameters()), (x,))[0]
    assert_close(output, numpy_gru(array(x), **weights_of(donor)))
    assert_close(gru(x)[0], numpy_gru(array(x), **own))


def test_weight_normed_gru_converts_to_double():
    """A dtype conversion reaches weights that are computed from other parameters."""
    gru = nn.utils.weight_norm(nn.GRU(3, 4), "weight_hh_l0").to(torch.float64)
    x = torch.randn(4, 2, 3, dtype=torch.float64)
    weights = {**weights_of(gru), "w_hh": normed(gru.weight_hh_l0_g, gru.weight_hh_l0_v)}
    assert_close(gru(x)[0], numpy_gru(array(x), **weights), 1e-10)


def test_lstm_uses_the_plain_weight_after_weight_norm_is_removed():
    """Once a reparametrisation is removed, the restored parameter is the one in use."""
    lstm, x = nn.utils.weight_norm(nn.LSTM(3, 4), "weight_ih_l0"), torch.randn(4, 2, 3)
    lstm(x)
    nn.utils.remove_weight_norm(lstm, "weight_ih_l0")
    lstm.weight_ih_l0.data = torch.randn(3, 16).t()
    output = lstm(x)[0]
    assert_close(output, numpy_lstm(array(x), **weights_of(lstm)))
    output.sum().backward()
    assert lstm.weight_ih_l0.grad.abs().sum().item() > 0
