"""What cuBLAS and cuDNN are given: weights that conform, and flat buffers where they lie."""

import copy
import math

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from penlight.nn.utils.rnn import pack_padded_sequence
from tests.cuda.helpers import assert_like_the_cpu, results_and_gradients
from tests.ops import harness
from tests.ops.harness import assert_close, assert_same_bits

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def count(calls, name):
    return sum(called == name for called, _ in calls)


@pytest.mark.parametrize("kind", FLOATS, ids=str)
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(8, 16, 3, 2, 1), (4, 8, 14, 13)),
        (nn.Conv2d(8, 8, 3, padding=2, dilation=2, groups=8), (2, 8, 9, 9)),
        (nn.Conv2d(4, 6, (2, 4), padding="same", groups=2), (2, 4, 7, 8)),
        (nn.Conv1d(3, 8, 5, 3), (2, 3, 30)),
        (nn.Conv3d(2, 4, 3, padding=1), (2, 2, 5, 6, 4)),
        (nn.ConvTranspose2d(8, 4, 3, 2, 1, 1), (2, 8, 5, 6)),
    ],
    ids=str,
)
def test_convolutions_run_on_cudnn(layer, shape, kind, library_calls):
    assert_like_the_cpu(copy.deepcopy(layer).to(kind), torch.randn(shape).to(kind))
    assert count(library_calls, "cudnnBackendExecute") == 3


def test_convolution_has_the_same_bits_for_any_layout_of_its_weight():
    operands = torch.randn(2, 16, 12, 12, device="cuda"), torch.randn(16, 16, 3, 3, device="cuda")
    expected = results_and_gradients(F.conv2d, operands)
    for layout in (*harness.LAYOUTS, lambda x: torch.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)):
        assert_same_bits(results_and_gradients(F.conv2d, [layout(each) for each in operands]), expected)


@pytest.mark.parametrize("tf32", [False, True])
def test_convolution_reads_only_its_window(tf32, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", tf32)
    mask = torch.ones(2, 64, 16, 16, device="cuda")
    mask[:, :, 3:12, 3:12] = 0
    mask[:, :, 0, 0] = 1e30
    counts = F.conv2d(mask, torch.ones(64, 64, 3, 3, device="cuda"), padding=1)
    assert (counts[:, :, 4:11, 4:11] == 0).all() and (counts[:, :, 13, 13] == 9 * 64).all()


def test_products_use_tf32_only_when_permitted(monkeypatch):
    left, right = torch.randn(256, 256), torch.randn(256, 256)

    def error():
        return ((left.cuda() @ right.cuda()).cpu() - left.double() @ right.double()).abs().max()

    assert error() < 5e-4
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert 5e-4 < error() < 0.2


@pytest.mark.parametrize("kind", FLOATS, ids=str)
def test_products_run_on_cublas(kind, library_calls):
    assert_like_the_cpu(nn.Linear(40, 24).to(kind), torch.randn(3, 7, 40).to(kind))
    assert_like_the_cpu(torch.matmul, torch.randn(2, 1, 5, 8).to(kind), torch.randn(3, 8, 4).to(kind))
    assert count(library_calls, "cublasGemmEx") == count(library_calls, "cublasGemmStridedBatchedEx") == 3


@pytest.mark.parametrize("shape", [(16, 5), (6, 5, 9, 7)])
@pytest.mark.parametrize("affine", [True, False])
def test_batch_norm_runs_on_cudnn(shape, affine, library_calls):
    layer = (nn.BatchNorm1d if len(shape) == 2 else nn.BatchNorm2d)(5, affine=affine)
    twin, x = copy.deepcopy(layer), 2 * torch.randn(shape) + 5
    assert_like_the_cpu(layer, x)
    assert count(library_calls, "cudnnBatchNormalizationBackward") == 1
    twin(x)
    assert_close(list(layer.buffers()), list(twin.buffers()), "float32")
    assert_like_the_cpu(layer.cpu().eval(), x)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("is_causal", "queries", "keys"), [(False, 40, 72), (True, 128, 128), (True, 70, 70)]
)
def test_attention_runs_on_cudnn(kind, is_causal, queries, keys, library_calls):
    operands = [torch.randn(2, length, 3, 64).to(kind).transpose(1, 2) for length in (queries, keys, keys)]
    assert_like_the_cpu(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=is_causal), *operands)
    assert count(library_calls, "cudnnBackendExecute") == 2


@pytest.mark.parametrize("kind", [torch.float32, torch.bfloat16], ids=str)
def test_attention_does_not_see_a_hidden_nan(kind):
    query, key, value = torch.randn(3, 1, 2, 16, 64, device="cuda").to(kind)
    expected = F.scaled_dot_product_attention(query, key, value, is_causal=True)[..., :15, :]
    value[..., 15, 0] = math.nan
    found = F.scaled_dot_product_attention(query, key, value, is_causal=True)[..., :15, :]
    assert_close(found, expected, "bfloat16")


LAYERS = [
    lambda: nn.LSTM(6, 8, 2),
    lambda: nn.LSTM(6, 8, 2, bidirectional=True, proj_size=4, batch_first=True),
    lambda: nn.GRU(6, 7, 3, bidirectional=True),
    lambda: nn.GRU(6, 8, bias=False),
    lambda: nn.RNN(6, 5, 2, nonlinearity="relu"),
    lambda: nn.RNN(6, 8),
]


def weight_buffers(calls):
    return [arguments[15] for name, arguments in calls if name == "cudnnRNNForward"]


@pytest.mark.parametrize("kind", [torch.float32, torch.float64, torch.float16], ids=str)
@pytest.mark.parametrize("make", LAYERS)
def test_a_flat_layer_hands_cudnn_its_own_memory(make, kind, library_calls):
    layer = make().to(kind)
    assert_like_the_cpu(layer, torch.randn(5, 3, 6).to(kind), factor=4)
    assert weight_buffers(library_calls) == [layer.weight_ih_l0.data_ptr()]


def test_a_layer_stays_flat_through_copies_and_steps(library_calls):
    layer = nn.LSTM(6, 8, 2, device="cuda")
    x = torch.randn(5, 3, 6, device="cuda")
    layer(x)[0].sum().backward()
    torch.optim.Adam(layer.parameters()).step()
    for twin in (layer, copy.deepcopy(layer), copy.deepcopy(layer).cpu().cuda()):
        twin(x)
        assert weight_buffers(library_calls)[-1] == twin.weight_ih_l0.data_ptr()


def test_tied_and_computed_weights_are_packed_for_each_call(library_calls):
    layer = nn.LSTM(8, 8, 2)
    layer.weight_hh_l1 = layer.weight_hh_l0
    nn.utils.parametrizations.weight_norm(layer, "weight_ih_l1")
    assert_like_the_cpu(layer, torch.randn(5, 3, 8))
    assert layer.weight_hh_l1 is layer.weight_hh_l0
    assert len(weight_buffers(library_calls)) == 1 and weight_buffers(library_calls) != [
        layer.weight_ih_l0.data_ptr()
    ]


def test_packed_sequences_and_a_second_backward_pass():
    class Packing(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LSTM(6, 8, 2, bidirectional=True)

        def forward(self, x):
            output, states = self.layer(pack_padded_sequence(x, [2, 5, 1, 5], enforce_sorted=False))
            return nn.utils.rnn.pad_packed_sequence(output)[0], states

    model, x = Packing(), torch.randn(5, 4, 6)
    assert_like_the_cpu(model, x)
    loss = model(x.cuda())[0].square().sum()
    first, second = (torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for _ in range(2))
    assert_same_bits(first, second)


def test_cudnn_can_be_switched_off(library_calls):
    with torch.backends.cudnn.flags(enabled=False):
        assert_like_the_cpu(nn.GRU(6, 8), torch.randn(3, 2, 6))
        assert_like_the_cpu(
            nn.Sequential(nn.Conv2d(2, 3, 2, bias=False), nn.BatchNorm2d(3)), torch.randn(2, 2, 4, 4)
        )
    assert not [name for name, _ in library_calls if name.startswith("cudnn") and "Destroy" not in name]
