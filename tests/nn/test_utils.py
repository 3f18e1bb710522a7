"""Gradient clipping, reparametrised weights and functional calls."""

import copy
import pickle

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from penlight.func import functional_call
from penlight.nn.utils import parametrizations, parametrize


class Double(nn.Module):
    def forward(self, x):
        return 2 * x

    def right_inverse(self, x):
        return x / 2


@pytest.mark.parametrize(("order", "norm"), [(2, 5), (1, 7), ("inf", 4)])
def test_clipping_scales_all_gradients_together(order, norm):
    first, second, unused = (nn.Parameter(torch.zeros(1)) for _ in range(3))
    first.grad, second.grad = torch.tensor([3.0]), torch.tensor([-4.0])
    assert nn.utils.clip_grad_norm_([first, second, unused], 100, order).item() == norm
    assert nn.utils.clip_grad_norm_(iter([first, second]), norm / 2, order).item() == norm
    assert (first.grad.item(), second.grad.item()) == pytest.approx((1.5, -2))
    nn.utils.clip_grad_value_(second, 1)
    assert second.grad.item() == -1


def test_vectors_of_strided_parameters_make_the_round_trip():
    parameters = [nn.Parameter(torch.arange(4.0).view(2, 2).t()), nn.Parameter(torch.tensor(9.0))]
    vector = nn.utils.parameters_to_vector(parameters)
    assert vector.tolist() == [0, 2, 1, 3, 9]
    with pytest.raises(RuntimeError):
        nn.utils.vector_to_parameters(torch.zeros(4), parameters)
    assert parameters[0].tolist() == [[0, 2], [1, 3]]
    nn.utils.vector_to_parameters(-vector, parameters)
    assert [p.tolist() for p in parameters] == [[[0, -2], [-1, -3]], -9]


@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("normalise", [nn.utils.weight_norm, parametrizations.weight_norm])
def test_weight_norm_keeps_the_function_through_copies(normalise, dim):
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    expected = layer(x)
    normalise(layer, dim=dim)(x).sum().backward()
    assert [p.grad is not None for p in layer.parameters()] == [True] * 3
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert torch.allclose(twin(x), expected, atol=1e-6)


def test_parametrized_weight_norm_loads_the_state_of_the_hook():
    old, new = nn.utils.weight_norm(nn.Linear(3, 2)), parametrizations.weight_norm(nn.Linear(3, 2))
    new.load_state_dict(old.state_dict())
    assert torch.equal(new.weight, nn.utils.remove_weight_norm(old).weight)
    assert sorted(old.state_dict()) == ["bias", "weight"]


@pytest.mark.parametrize("normalise", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_spectral_norm_brings_the_largest_singular_value_to_one(normalise):
    layer, x = normalise(nn.Linear(4, 3), n_power_iterations=30), torch.randn(2, 4)
    (layer(x) + layer(x)).sum().backward()
    assert np.linalg.norm(layer.weight.detach().numpy(), 2) == pytest.approx(1, abs=1e-3)


def test_parametrization_is_assignable_cacheable_and_removable():
    layer = nn.Linear(1, 1)
    weight = layer.weight
    parametrize.register_parametrization(layer, "weight", Double())
    layer.weight = torch.full((1, 1), 6.0)
    assert (layer.weight.item(), weight.item()) == (6, 3)
    with parametrize.cached():
        assert layer.weight is layer.weight
    twin = copy.deepcopy(layer)
    parametrize.remove_parametrizations(layer, "weight")
    assert (type(layer), layer.weight is weight, weight.item(), twin.weight.item()) == (nn.Linear, True, 6, 6)


def test_a_refused_parametrization_changes_nothing():
    layer = nn.Linear(2, 3)
    before = layer.weight.tolist()
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert (type(layer), layer.weight.tolist()) == (nn.Linear, before)


def test_functional_call_follows_ties_and_restores_after_an_error():
    model = nn.Sequential(nn.Linear(1, 1, False), nn.Linear(1, 1, False))
    own = model[1].weight = model[0].weight
    weight = torch.full((1, 1), 3.0, requires_grad=True)
    functional_call(model, {"0.weight": weight}, torch.ones(1), strict=True).backward()
    assert weight.grad.item() == 6
    with pytest.raises(RuntimeError):
        functional_call(model, {"0.weight": weight}, torch.ones(5))
    assert model[0].weight is model[1].weight is own


def test_a_fused_convolution_equals_both_layers():
    conv, norm, x = nn.Conv1d(2, 3, 2), nn.BatchNorm1d(3), torch.randn(4, 2, 5)
    norm(conv(x))
    fused = nn.utils.fuse_conv_bn_eval(conv.eval(), norm.eval())
    assert torch.allclose(fused(x), norm(conv(x)), atol=1e-5)
