import copy
import io
import pickle
import subprocess
import sys

import pytest

import penlight as torch
from penlight import nn
from penlight.ao.nn.quantized import dynamic
from penlight.ao.quantization import quantize_dynamic
from penlight.nn.utils import parametrizations, prune
from penlight.nn.utils.rnn import pack_sequence
from tests.ops import harness
from tests.quantization import models


def error(got, expected):
    assert got.shape == expected.shape
    return float((got - expected).norm() / expected.norm())


def quantized(layer, **options):
    return quantize_dynamic(nn.Sequential(layer), **options)[0]


def through_a_file(value, zipped=True, **options):
    torch.save(value, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    return torch.load(io.BytesIO(file.getvalue()), **options)


def assert_same(model, other):
    assert all(map(torch.equal, models.outputs(torch, model), models.outputs(torch, other)))


@pytest.mark.parametrize("name", models.QCONFIGS)
def test_layers_stay_near_the_floats(name):
    model = models.quantized(torch, name)
    assert list(model.parameters()) == []
    for got, expected in zip(models.outputs(torch, model), models.outputs(torch, models.floats(torch))):
        assert 0 < error(got, expected) < (0.001 if name == "float16" else 0.015)


def test_each_row_and_channel_has_its_own_scale():
    torch.manual_seed(0)
    layer, sizes = nn.Linear(64, 9, bias=False), torch.logspace(-2, 4, 9)[:, None]
    layer.weight.data *= sizes
    x = torch.randn(9, 64) * sizes
    assert error(quantized(layer)(x) / sizes / sizes.T, layer(x) / sizes / sizes.T) < 0.015


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("bias", [True, False])
def test_every_form_of_recurrent_input(kind, bias):
    torch.manual_seed(0)
    layer = kind(6, 8, 2, bias=bias, batch_first=True, dropout=0.5, bidirectional=True).eval()
    twin, x = quantized(layer), torch.randn(3, 5, 6)
    state = layer(x)[1]
    sequences = pack_sequence([x[0, :2], x[1], x[2, :4]], enforce_sorted=False)
    for args in ((x,), (x, state), (x[0],), (x[0], layer(x[1])[1]), (sequences,), (sequences, state)):
        for got, expected in zip(models.flat(twin(*args)), models.flat(layer(*args)), strict=True):
            assert error(got.float(), expected.float()) < 0.015 or got.equal(expected)
    assert error(twin.train()(x)[0], layer(x)[0]) > 0.05
    for args in ((x[..., :5],), (x[:2], state), (x[:, :0],), (x[None],)):
        with pytest.raises(RuntimeError):
            twin(*args)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
@pytest.mark.parametrize("size, lengths", [(1, [3]), (19, [9, 9, 7, 4, 2, 1]), (300, [4, 2])])
def test_native_steps_agree_with_those_that_give_gradients(kind, size, lengths):
    torch.manual_seed(0)
    twin = quantized(kind(5, size, 2, bias=size > 1, bidirectional=True))
    rows = [torch.randn(length, 5) for length in lengths]
    state = twin(pack_sequence(rows))[1]
    before = [each.clone() for each in models.flat(state)]

    def results(threads, gradients):
        with harness.threads(threads):
            output, last = twin(pack_sequence([each.requires_grad_(gradients) for each in rows]), state)
        return [output.data, *models.flat(last)]

    traced = results(1, True)
    assert traced[0].requires_grad and all(map(torch.equal, models.flat(state), before))
    for alone, shared, expected in zip(results(1, False), results(3, False), traced, strict=True):
        assert torch.equal(alone, shared)
        torch.testing.assert_close(alone, expected.detach(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("kind", [nn.GRU, nn.GRUCell, nn.RNNCell])
def test_a_pair_in_place_of_one_state_is_named(kind):
    layer, x = kind(5, 7), torch.ones(1, 5)
    for each in (layer, quantized(layer)):
        with pytest.raises(AttributeError, match="one tensor, not a tuple"):
            each(x, (torch.ones(1, 7),) * 2)


def test_cells_take_a_state_with_or_without_a_batch():
    x = torch.arange(30.0).sin().view(3, 10)
    for cell, twin in zip(models.floats(torch)[4:], models.quantized(torch, "default")[4:]):
        for input in (x, x[0]):
            for got, expected in zip(*(models.flat(each(input, cell(input))) for each in (twin, cell))):
                assert error(got, expected) < 0.02
        with pytest.raises(RuntimeError, match="shape"):
            twin(x, cell(x[:1]))


@pytest.mark.parametrize("name", models.QCONFIGS)
def test_saving_and_copying(name):
    model = models.quantized(torch, name)
    for twin in (
        copy.deepcopy(model),
        pickle.loads(pickle.dumps(model)),
        through_a_file(model, weights_only=False),
        through_a_file(model, zipped=False, weights_only=False),
    ):
        assert_same(twin, model)
    other = models.quantized(torch, "default", seed=1)
    other.load_state_dict(through_a_file(model.state_dict()))
    assert_same(other, model)


def test_a_state_that_does_not_fit_changes_nothing():
    model, good = models.quantized(torch, "default"), models.quantized(torch, "default", seed=1).state_dict()
    linear, recurrent = "1._packed_params._packed_params", "3._all_weight_values.0.param"
    for state in (
        good | {linear: good["0._packed_params._packed_params"]},
        good | {linear: (good[linear][0], torch.ones(2))},
        good | {linear: None},
        good | {recurrent: good["2._all_weight_values.0.param"]},
        good | {recurrent: good["4._packed_weight_ih"]},
        good | {"extra": 1},
        {key: value for key, value in good.items() if key != recurrent},
        models.floats(torch).state_dict(),
    ):
        with pytest.raises(RuntimeError, match="no tensor was changed"):
            model.load_state_dict(state)
        assert_same(model, models.quantized(torch, "default"))


def test_in_place_sharing_and_hooks():
    layer, seen = nn.Linear(4, 4), []
    layer.register_forward_hook(lambda module, args, kwargs, output: seen.append(module), with_kwargs=True)
    model = nn.Sequential(layer, layer)
    assert quantize_dynamic(model) is not model
    assert (model[0], model.training, hasattr(layer, "qconfig")) == (layer, True, False)
    assert quantize_dynamic(model, inplace=True) is model
    model(torch.ones(4))
    assert (seen, model.training, type(model[0])) == ([model[0]] * 2, False, dynamic.Linear)


@pytest.mark.parametrize(
    "wrap", [parametrizations.weight_norm, lambda x: prune.l1_unstructured(x, "weight", 0.5)]
)
def test_computed_weights(wrap):
    torch.manual_seed(0)
    layer, x = wrap(nn.Linear(20, 20)), torch.randn(3, 20)
    assert 0 < error(quantized(layer, inplace=True)(x), layer(x)) < 0.015


def test_a_transformer_and_its_gradients():
    torch.manual_seed(0)
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2).eval()
    x = torch.randn(2, 5, 16, requires_grad=True)
    results = [each(x) for each in (quantize_dynamic(model), model)]
    assert 0 < error(*results) < 0.01
    assert error(*(torch.autograd.grad(each[..., 0].sum(), x)[0] for each in results)) < 0.05


def test_refusals():
    for name in ("default", "affine", "float16"):
        for input in (torch.ones(2, 9), torch.ones(2, 11), torch.ones(2, 10).double()):
            with pytest.raises(RuntimeError):
                models.quantized(torch, name)[0](input)
    model = nn.Sequential(nn.Linear(2, 2), nn.LSTM(2, 4, proj_size=2))
    for options in ({}, {"qconfig_spec": {nn.Embedding}}, {"dtype": torch.quint8}):
        with pytest.raises(NotImplementedError):
            quantize_dynamic(model, inplace=True, **options)
    assert type(model[0]) is nn.Linear
    with pytest.raises(NotImplementedError, match="CPU"):
        quantized(model[0]).to("meta")


def test_importing_penlight_loads_none_of_it():
    program = (
        "import sys, penlight; print([name for name in sys.modules if 'quantiz' in name or '.ao' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


@pytest.mark.parametrize(("narrowest", "distinct"), [(0.75, 1), (0.7, 3)])
def test_channels_share_a_scale_only_if_that_costs_under_half_a_bit(narrowest, distinct):
    layer = torch.nn.Linear(2, 3)
    layer.weight.data = torch.tensor([[1, 0.3], [-0.9, 0.2], [0.1, narrowest]])
    weight = torch.ao.quantization.quantize_dynamic(torch.nn.Sequential(layer))[0].weight()
    scales = weight.q_per_channel_scales()
    assert len(scales.unique()) == distinct and scales.max().item() == pytest.approx(1 / 127.5)
