"""flatten_parameters(), beyond the storage rules."""

import copy
import pickle

import pytest

import penlight
from penlight import nn


def homes(module):
    return {param.untyped_storage().data_ptr() for param in module.parameters()}


def values(module):
    return [param.tolist() for param in module.parameters()]


@pytest.mark.parametrize(
    "change",
    [
        copy.deepcopy,
        lambda layer: pickle.loads(pickle.dumps(layer)),
        lambda layer: layer.double(),
        lambda layer: layer._apply(penlight.clone),
        lambda layer: layer.share_memory(),
    ],
)
def test_flatness_survives(change):
    layer = nn.GRU(3, 4, 2)
    before = values(layer)
    layer.flatten_parameters()
    changed = change(layer)
    assert (len(homes(changed)), values(changed)) == (1, before)


def test_weights_inside_a_larger_buffer_stay_there():
    layer, buffer, start = nn.RNN(2, 3), penlight.zeros(100), 7
    for param in layer.parameters():
        param.data = buffer[start : start + param.numel()].view(param.shape)
        start += param.numel() + 1
    layer.flatten_parameters()
    buffer.fill_(2)
    assert all((param == 2).all() for param in layer.parameters())


def test_replaced_strided_weight_is_packed_with_the_rest():
    layer = nn.RNN(2, 3)
    layer.flatten_parameters()
    layer.weight_ih_l0 = replacement = nn.Parameter(penlight.arange(12.0).view(2, 6)[:, ::2].t())
    before = values(layer)
    layer.flatten_parameters()
    assert layer.weight_ih_l0 is replacement and replacement.is_contiguous()
    assert (len(homes(layer)), values(layer)) == (1, before)
    assert replacement.untyped_storage().nbytes() == 4 * sum(param.numel() for param in layer.parameters())


def test_weights_that_are_views_of_each_other_still_are():
    layer = nn.RNN(3, 3)
    layer.weight_hh_l0.data = layer.weight_ih_l0.data.t()
    layer.bias_hh_l0.data = layer.weight_ih_l0.data[2]
    layer.flatten_parameters()
    layer.weight_ih_l0.data[2, 0] = 5
    assert (len(homes(layer)), layer.weight_hh_l0[0, 2].item(), layer.bias_hh_l0[0].item()) == (1, 5, 5)


def test_layer_flattened_in_inference_mode_still_trains():
    layer = nn.GRU(2, 3)
    with penlight.inference_mode():
        layer.flatten_parameters()
    before, optimizer = values(layer), penlight.optim.SGD(layer.parameters(), lr=1.0)
    layer(penlight.ones(4, 1, 2))[0].sum().backward()
    optimizer.step()
    assert len(homes(layer)) == 1 and values(layer) != before


def test_list_of_flat_weights_is_only_a_view():
    layer = nn.RNN(2, 3)
    layer._flat_weights = list(layer.parameters())
    with pytest.raises(RuntimeError, match="weight_ih_l0"):
        layer._flat_weights = [param.detach() for param in layer.parameters()]


@pytest.mark.parametrize(
    "show",
    [
        lambda layer: layer.state_dict()["weight_ih_l0"],
        lambda layer: layer.weight_ih_l0.data[1:],
        lambda layer: layer.weight_ih_l0.detach().numpy(),
    ],
)
def test_what_shows_a_weight_still_follows_it_after_flattening(show):
    lstm = nn.LSTM(2, 2)
    shown = show(lstm)
    lstm.flatten_parameters()
    with penlight.no_grad():
        lstm.weight_ih_l0.fill_(7)
    assert (shown == 7).all()
    del shown
    lstm.flatten_parameters()
    assert len(homes(lstm)) == 1
