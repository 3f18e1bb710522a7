"""Recurrent layers and cells. In float32 they run on the tuned kernel, and in float64 on the definition."""

import copy

import numpy as np
import pytest

import penlight
from penlight import nn
from penlight.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from tests.ops.harness import assert_same_bits, threads

KINDS = {
    "lstm": nn.LSTM,
    "projected": lambda size, hidden, **options: nn.LSTM(size, hidden, proj_size=hidden // 2, **options),
    "gru": nn.GRU,
    "tanh": nn.RNN,
    "relu": lambda size, hidden, **options: nn.RNN(size, hidden, nonlinearity="relu", **options),
}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def as_tuple(state):
    return state if isinstance(state, tuple) else (state,)


def as_state(tensors):
    return tuple(tensors) if len(tensors) == 2 else tensors[0]


def assert_close(ours, expected, tolerance=2e-5):
    ours, expected = (each.detach().numpy() for each in (ours, expected))
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


def results(layer, input, lengths=None, arrange=penlight.clone):
    """The outputs and every gradient, from a state and a loss that are the same in every dtype."""
    dtype, generator = layer.weight_ih_l0.dtype, penlight.Generator().manual_seed(1)

    def noise(like):
        return arrange(penlight.randn(like.shape, generator=generator).to(dtype))

    input = arrange(input.to(dtype)).requires_grad_()
    batch = input if lengths is None else pack_padded_sequence(input, lengths, enforce_sorted=False)
    with penlight.no_grad():
        first = [noise(state).requires_grad_() for state in as_tuple(layer(batch)[1])]
        inferred = layer(batch, as_state(first))[0].data
    output, last = layer(batch, as_state(first))
    outputs = [output if lengths is None else output.data, *as_tuple(last)]
    assert ("Recurrent" in type(outputs[0].grad_fn).__name__) == (dtype == penlight.float32)
    assert inferred.tolist() == outputs[0].tolist()
    sources = [input, *first, *layer.parameters()]
    return [*outputs, *penlight.autograd.grad(outputs, sources, [noise(each) for each in outputs])]


@every_kind
@pytest.mark.parametrize(
    ("steps", "batch", "hidden", "options", "lengths"),
    [
        (1, 1, 37, {"num_layers": 2}, None),
        (1, 9, 16, {"bidirectional": True}, None),
        (3, 2, 2, {"bias": False}, None),
        (6, 13, 21, {"num_layers": 3, "bidirectional": True}, None),
        (6, 7, 70, {"num_layers": 2, "bidirectional": True}, [1, 6, 3, 3, 2, 6, 1]),
        (9, 3, 5, {}, [9, 1, 1]),
        (8, 1, 230, {}, None),
        (2, 6, 520, {}, [2, 2, 2, 1, 2, 1]),
    ],
)
def test_kernel_matches_the_definition(kind, steps, batch, hidden, options, lengths):
    layer, input = kind(11, hidden, **options), penlight.randn(steps, batch, 11)
    tuned = results(layer, input, lengths)
    for ours, exact in zip(tuned, results(layer.double(), input, lengths), strict=True):
        assert_close(ours, exact)


@every_kind
@pytest.mark.parametrize(("hidden", "lengths"), [(20, [9, 2, 7, 7, 1, 4, 9, 3, 5, 5, 8]), (230, [9, 4, 6])])
def test_threads_and_layouts_change_no_bit(kind, hidden, lengths):
    def transposed(tensor):
        return tensor.transpose(0, -1).contiguous().transpose(0, -1)

    layer, input = kind(6, hidden, num_layers=2), penlight.randn(9, len(lengths), 6)
    expected = results(layer, input, lengths)
    for param in layer.parameters():
        param.data = transposed(param.data)
    for count in (1, 2, 5):
        with threads(count):
            assert_same_bits(results(layer, input, lengths, transposed), expected)


def test_threads_change_no_bit_of_a_wide_layer_with_a_narrow_projection():
    layer, input = nn.LSTM(2, 512, proj_size=64), penlight.randn(2, 32, 2)
    with threads(1):
        expected = results(layer, input)
    with threads(4):
        assert_same_bits(results(layer, input), expected)


@every_kind
def test_packed_batch_matches_each_sequence_alone(kind):
    layer, input, lengths = kind(3, 4, num_layers=2, bidirectional=True), penlight.randn(5, 3, 3), [2, 5, 3]
    first = as_tuple(layer(input)[1])
    output, last = layer(pack_padded_sequence(input, lengths, enforce_sorted=False), as_state(first))
    padded = pad_packed_sequence(output)[0]
    for at, length in enumerate(lengths):
        alone, state = layer(input[:length, at], as_state([each[:, at] for each in first]))
        assert_close(padded[:length, at], alone)
        for ours, expected in zip(as_tuple(last), as_tuple(state)):
            assert_close(ours[:, at], expected)


@every_kind
def test_streaming_and_batch_first_match_the_whole_sequence(kind):
    layer, input, state = kind(3, 4, num_layers=2), penlight.randn(5, 2, 3), None
    whole = layer(input)[0]
    layer.batch_first = True
    for frame, expected in zip(input, whole):
        output, state = layer(frame.unsqueeze(1), state)
        assert_close(output.squeeze(1), expected)


@pytest.mark.parametrize(
    ("cell_type", "layer_type"), [(nn.LSTMCell, nn.LSTM), (nn.GRUCell, nn.GRU), (nn.RNNCell, nn.RNN)]
)
@pytest.mark.parametrize("shape", [(4, 3), (4, 2, 3)])
def test_cell_is_one_step_of_a_layer(cell_type, layer_type, shape):
    cell, layer, input, state = cell_type(3, 5), layer_type(3, 5), penlight.randn(shape), None
    cell.load_state_dict({name[:-3]: value for name, value in layer.state_dict().items()})
    for frame in input:
        state = cell(frame, state)
    ours, expected = as_tuple(state)[0], layer(input)[0][-1]
    assert_close(ours, expected)
    (ours.sum() + expected.sum()).backward()
    for mine, theirs in zip(cell.parameters(), layer.parameters()):
        assert_close(mine.grad, theirs.grad)


@every_kind
def test_second_derivative_passes_through_the_kernel(kind):
    def penalty_gradient(layer, input):
        input = input.clone().requires_grad_()
        (slope,) = penlight.autograd.grad(layer(input)[0].square().sum(), input, create_graph=True)
        return penlight.autograd.grad(slope.square().sum(), layer.weight_hh_l0)[0]

    layer, input = kind(2, 4), penlight.randn(3, 2, 2)
    assert_close(penalty_gradient(layer, input), penalty_gradient(layer.double(), input.double()))


def test_frozen_weights_and_unused_outputs():
    layer, input = nn.LSTM(3, 4, 2), penlight.randn(5, 2, 3)
    layer.weight_ih_l0.requires_grad_(False)
    layer.bias_ih_l1.requires_grad_(False)
    wide = copy.deepcopy(layer).double()
    layer(input)[1][1].sum().backward()
    wide(input.double())[1][1].sum().backward()
    for ours, exact in zip(layer.parameters(), wide.parameters()):
        if ours.requires_grad:
            assert_close(ours.grad, exact.grad)
        else:
            assert ours.grad is None


def test_dropout_applies_between_layers_in_training_only():
    layer, inputs = nn.GRU(3, 4, 2, dropout=1.0, bidirectional=True), penlight.randn(2, 5, 2, 3)
    (first, state), (second, other_state) = layer(inputs[0]), layer(inputs[1])
    assert first.tolist() == second.tolist() and first.abs().sum() > 0
    assert state[:2].tolist() != other_state[:2].tolist()
    layer.dropout = 1e-12
    assert_close(layer(inputs[0])[0], layer.eval()(inputs[0])[0])


@every_kind
def test_nan_stays_in_its_own_sequence(kind):
    input = penlight.randn(4, 3, 2)
    input[2, 1, 0] = float("nan")
    spoiled = kind(2, 6)(input)[0].isnan().any(2)
    assert spoiled.tolist() == [[False] * 3] * 2 + [[False, True, False]] * 2


@every_kind
def test_meta_device_and_empty_batch(kind):
    for device, batch in [("meta", 2), ("cpu", 0)]:
        layer = kind(3, 4, bidirectional=True, device=device)
        output = layer(penlight.zeros(5, batch, 3, device=device))[0]
        assert output.shape == (5, batch, 2 * (layer.proj_size or 4))


def zeros(*shape):
    return penlight.zeros(shape)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: nn.LSTM(3, 0), ValueError),
        (lambda: nn.LSTM(3, 4.0), TypeError),
        (lambda: nn.LSTM(3, 4, dropout=2), ValueError),
        (lambda: nn.LSTM(3, 4, proj_size=4), ValueError),
        (lambda: nn.GRU(3, 4, proj_size=2), ValueError),
        (lambda: nn.RNN(3, 4, 1, "gelu"), ValueError),
        (lambda: nn.GRU(3, 4)(zeros(3)), ValueError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3).double()), ValueError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 4), zeros(1, 2, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(0, 2, 3)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3), zeros(2, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 3), zeros(1, 1, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3), zeros(1, 1, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3), zeros(2, 2, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3), zeros(1, 2, 5)), RuntimeError),
        (lambda: nn.GRU(3, 4)(zeros(5, 2, 3), zeros(1, 2, 4).double()), RuntimeError),
        (lambda: nn.GRU(3, 4, 2, dropout=0.5)(zeros(5, 2, 3), zeros(3, 2, 4)), RuntimeError),
        (lambda: nn.GRU(3, 4)(PackedSequence(zeros(3, 3), penlight.tensor([2, 2]))), RuntimeError),
        (lambda: nn.GRU(3, 4)(PackedSequence(zeros(3, 3), penlight.tensor([1, 2]))), RuntimeError),
        (lambda: nn.LSTM(3, 4)(zeros(5, 2, 3), zeros(2, 1, 2, 4)), TypeError),
        (lambda: nn.LSTM(3, 4)(zeros(5, 2, 3), (zeros(1, 2, 4), zeros(1, 1, 4))), RuntimeError),
        (lambda: nn.LSTM(3, 4)(zeros(5, 2, 3), (zeros(1, 2, 2), zeros(1, 2, 4))), RuntimeError),
        (lambda: nn.GRUCell(3, 4)(zeros(5, 2, 3)), ValueError),
        (lambda: nn.GRUCell(3, 4)(zeros(2, 3), zeros(1, 4)), RuntimeError),
        (lambda: nn.GRUCell(3, 4)(zeros(1, 3), zeros(4)), RuntimeError),
    ],
)
def test_bad_input(call, error):
    with pytest.raises(error):
        call()


@every_kind
def test_tiny_gradients_are_kept(kind):
    penlight.manual_seed(0)
    layer, x, tiny = kind(3, 8), penlight.randn(4, 2, 3, requires_grad=True), 2.0**-105
    usual, scaled = (penlight.autograd.grad(layer(x)[0].sum() * factor, x)[0] for factor in (1, tiny))
    penlight.testing.assert_close(scaled / tiny, usual, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("kind", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize("packed", [False, True])
def test_an_override_of_permute_hidden_sees_the_state_in_and_out(kind, packed):
    seen = []

    class Watched(kind):
        def permute_hidden(self, hx, permutation):
            seen.append((type(hx), permutation is None))
            return super().permute_hidden(hx, permutation)

    x, state = penlight.randn(5, 2, 3), penlight.zeros(1, 2, 4)
    x = pack_padded_sequence(x, [3, 5], enforce_sorted=False) if packed else x
    Watched(3, 4)(x, (state, state) if kind is nn.LSTM else state)
    assert seen == [(tuple if kind is nn.LSTM else penlight.Tensor, not packed)] * 2
