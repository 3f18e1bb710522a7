"""Flat RNN weights, BatchNorm buffer names, empty shared tensors, resizing, strided kernels."""

import copy
import io

import numpy as np
import pytest

import penlight as torch
import penlight.multiprocessing as mp
import penlight.nn.functional as F
from penlight import nn
from tests.oracles import (
    array,
    assert_close,
    normed,
    numeric_gradient,
    numpy_conv2d,
    numpy_gru,
    numpy_lstm,
    weights_of,
)


def test_flatten_parameters_keeps_values_and_the_optimizer_attached():
    """Flattening changes no value, and an optimizer made earlier still drives the layer."""
    lstm, x = nn.LSTM(3, 4), torch.randn(5, 2, 3)
    before = weights_of(lstm)
    optimizer = torch.optim.SGD(lstm.parameters(), lr=0.5)
    lstm.flatten_parameters()
    output = lstm(x)[0]
    assert_close(output, numpy_lstm(array(x), **before))
    output.sum().backward()
    stepped = {key: before[key] - 0.5 * array(p.grad) for key, p in zip(before, lstm.parameters())}
    optimizer.step()
    assert_close(lstm(x)[0], numpy_lstm(array(x), **stepped))


def test_reloaded_bidirectional_lstm_can_be_flattened_and_run():
    """A whole saved LSTM can be loaded, flattened and fed a packed batch."""
    lstm, x = nn.LSTM(3, 4, bidirectional=True), torch.randn(4, 2, 3)
    stream = io.BytesIO()
    torch.save(lstm, stream)
    stream.seek(0)
    loaded = torch.load(stream, weights_only=False)
    loaded.flatten_parameters()
    packed = nn.utils.rnn.pack_padded_sequence(x, [4, 2])
    output = nn.utils.rnn.pad_packed_sequence(loaded(packed)[0])[0]
    short = array(x)[:2, 1:]
    assert_close(output[:2, 1:, :4], numpy_lstm(short, **weights_of(lstm)))
    assert_close(output[:2, 1:, 4:], numpy_lstm(short[::-1], **weights_of(lstm, "l0_reverse"))[::-1])


def test_tied_rnn_weights_stay_tied_through_conversion_and_flattening():
    """A weight used by both directions stays one parameter and collects both gradients."""
    tied = nn.LSTM(2, 3, bidirectional=True)
    untied = copy.deepcopy(tied)
    tied.weight_hh_l0_reverse = tied.weight_hh_l0
    with torch.no_grad():
        untied.weight_hh_l0_reverse.copy_(untied.weight_hh_l0)
    x = torch.randn(4, 2, 2, dtype=torch.float64)
    for lstm in (tied, untied):
        lstm.double().flatten_parameters()
        lstm(x)[0].sum().backward()
    assert tied.weight_hh_l0_reverse is tied.weight_hh_l0
    assert_close(tied.weight_hh_l0.grad, untied.weight_hh_l0.grad + untied.weight_hh_l0_reverse.grad)


def test_weight_normed_gru_without_bias_can_be_flattened():
    """A GRU with no biases and normalised weights computes with g * v / |v|."""
    gru, x = nn.GRU(3, 4, bias=False), torch.randn(5, 2, 3)
    for name in ("weight_ih_l0", "weight_hh_l0"):
        nn.utils.weight_norm(gru, name)
    with torch.no_grad():
        gru.weight_hh_l0_g.mul_(3)
    gru.flatten_parameters()
    w_ih = normed(gru.weight_ih_l0_g, gru.weight_ih_l0_v)
    w_hh = normed(gru.weight_hh_l0_g, gru.weight_hh_l0_v)
    assert_close(gru(x)[0], numpy_gru(array(x), w_ih, w_hh))


def test_batch_norm_statistics_are_saved_under_their_usual_names():
    """The variance is stored as running_var, and a reloaded layer normalises with it."""
    layer, x = nn.BatchNorm1d(3, momentum=1.0), torch.randn(8, 3) * 4 + 2
    layer(x)
    stream = io.BytesIO()
    torch.save(layer.state_dict(), stream)
    stream.seek(0)
    state = torch.load(stream)
    assert list(state) == ["weight", "bias", "running_mean", "running_var", "num_batches_tracked"]
    fresh = nn.BatchNorm1d(3).eval()
    fresh.load_state_dict(state)
    data = array(x)
    assert_close(fresh(x), (data - data.mean(0)) / np.sqrt(data.var(0, ddof=1) + 1e-5))


def test_variance_under_another_name_is_never_silently_dropped():
    """A state with running_variance is either understood or refused with both names given."""
    state = nn.BatchNorm1d(2).state_dict()
    del state["running_var"]
    state["running_variance"] = torch.tensor([4.0, 9.0])
    layer = nn.BatchNorm1d(2)
    try:
        layer.load_state_dict(state)
    except RuntimeError as error:
        assert "running_variance" in str(error)
        assert "running_var" in str(error).replace("running_variance", "")
    else:
        assert layer.running_var.tolist() == [4.0, 9.0]


def test_empty_tensor_can_be_moved_to_shared_memory():
    """share_memory_() accepts a tensor with no elements and keeps its shape and type."""
    for shape in [(0,), (0, 7), (3, 0, 2)]:
        tensor = torch.zeros(shape, dtype=torch.int16)
        assert tensor.share_memory_() is tensor
        assert (tuple(tensor.shape), tensor.dtype) == (shape, torch.int16)


def test_empty_tensor_reports_that_it_is_shared():
    """is_shared() is false before share_memory_() and true after it, even with no elements."""
    tensor = torch.zeros(0, 3)
    assert not tensor.is_shared()
    assert tensor.share_memory_().is_shared()


def test_empty_tensor_crosses_a_process_boundary(in_child):
    """A tensor with no elements arrives through a queue with its shape and type."""

    def body():
        context = mp.get_context("fork")
        inbox, outbox = context.Queue(), context.Queue()

        def describe():
            tensor = inbox.get(timeout=3)
            outbox.put((tuple(tensor.shape), tensor.dtype == torch.float64))

        process = context.Process(target=describe, daemon=True)
        process.start()
        inbox.put(torch.zeros(2, 0, 5, dtype=torch.float64))
        assert outbox.get(timeout=3) == ((2, 0, 5), True)
        process.join()

    in_child(body)


def test_resize_recomputes_strides_and_keeps_stored_values():
    """A new shape gets row-major strides over the same storage; the same shape changes nothing."""
    tensor = torch.arange(6.0).reshape(2, 3).t()
    assert tensor.resize_(3, 2).stride() == (1, 3)
    assert tensor.resize_(2, 2).stride() == (2, 1)
    assert tensor.tolist() == [[0, 1], [2, 3]]
    assert tensor.resize_(2, 3, 4).stride() == (12, 4, 1)
    assert tensor.view(-1)[:4].tolist() == [0, 1, 2, 3]


def test_convolution_with_an_expanded_kernel():
    """A kernel with zero strides acts like its dense copy."""
    x, kernel = torch.randn(2, 3, 6, 6), torch.randn(4, 1, 1, 3).expand(4, 3, 2, 3)
    assert_close(F.conv2d(x, kernel), numpy_conv2d(array(x), array(kernel)), 1e-4)


def test_convolution_layer_whose_weight_data_is_a_stepped_slice():
    """Assigning a stepped slice to weight.data uses the slice's values."""
    layer, x = nn.Conv2d(2, 3, 2, bias=False), torch.randn(1, 2, 5, 5)
    source = torch.randn(3, 2, 5, 6)
    layer.weight.data = source[:, :, 1::2, ::3]
    assert_close(layer(x), numpy_conv2d(array(x), array(source)[:, :, 1::2, ::3]), 1e-4)


def test_convolution_with_a_permuted_kernel():
    """A kernel stored height-first gives the same output as one stored in the usual order."""
    x, kernel = torch.randn(4, 16, 12, 12), torch.randn(3, 3, 16, 8).permute(3, 2, 0, 1)
    assert_close(F.conv2d(x, kernel), numpy_conv2d(array(x), array(kernel)), 1e-4)


def test_transposed_convolution_double_backward_with_a_strided_kernel():
    """Second derivatives of a dilated transposed convolution match finite differences."""
    x = torch.randn(1, 2, 3, 3, dtype=torch.float64, requires_grad=True)

    def penalty(stored):
        output = F.conv_transpose2d(x, stored.permute(3, 2, 1, 0), stride=2, dilation=2)
        (slope,) = torch.autograd.grad((output**2).sum(), x, create_graph=True)
        return (slope**2).sum()

    stored = torch.randn(2, 2, 3, 2, dtype=torch.float64, requires_grad=True)
    penalty(stored).backward()
    assert_close(stored.grad, numeric_gradient(penalty, stored), 1e-4)


def storages_of(module):
    return {p.untyped_storage().data_ptr() for p in module.parameters()}


@pytest.mark.beyond_torch
def test_flattened_weights_live_in_one_storage_and_stay_there():
    """One call packs every weight; a second moves nothing; copies and reloads are flat too."""
    lstm = nn.LSTM(3, 4, num_layers=2, bidirectional=True)
    lstm.flatten_parameters()
    home = storages_of(lstm)
    assert len(home) == 1
    lstm.flatten_parameters()
    assert storages_of(lstm) == home
    stream = io.BytesIO()
    torch.save(lstm, stream)
    stream.seek(0)
    for twin in (copy.deepcopy(lstm), torch.load(stream, weights_only=False)):
        assert len(storages_of(twin)) == 1
        assert storages_of(twin) != home


def test_flattening_between_forward_and_backward():
    """Flattening is not a write: a pending backward still gives the right gradient."""
    lstm, x = nn.LSTM(2, 3).double(), torch.randn(3, 2, 2, dtype=torch.float64, requires_grad=True)
    loss = lstm(x)[0].sum()
    lstm.flatten_parameters()
    loss.backward()
    assert_close(x.grad, numeric_gradient(lambda x: lstm(x)[0].sum(), x))


def test_flattening_in_a_worker_keeps_shared_weights_shared(in_child):
    """A worker that flattens a shared RNN still updates its parent's weights."""

    def body():
        gru = nn.GRU(2, 3).share_memory()

        def train():
            gru.flatten_parameters()
            gru.weight_hh_l0.data.fill_(5)

        worker = mp.get_context("fork").Process(target=train, daemon=True)
        worker.start()
        worker.join()
        assert gru.weight_hh_l0.tolist() == [[5] * 3] * 9

    in_child(body)
