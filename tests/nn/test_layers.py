"""What layers add to the functions that they call."""

import numpy as np
import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F


def test_batch_norm_without_momentum_averages_all_batches():
    layer, batches = nn.BatchNorm1d(2, momentum=None), torch.randn(3, 8, 2)
    for batch in batches:
        layer(batch)
    assert torch.allclose(layer.running_mean, batches.mean((0, 1)), atol=1e-6)
    with pytest.raises(ValueError):
        layer(torch.ones(1, 2))
    assert layer.num_batches_tracked.item() == 3


@pytest.mark.parametrize(
    ("mode", "numpy_mode"), [("reflect", "reflect"), ("circular", "wrap"), ("replicate", "edge")]
)
def test_same_padding_in_each_mode(mode, numpy_mode):
    layer, x = (
        nn.Conv2d(1, 2, (2, 3), padding="same", dilation=(1, 2), padding_mode=mode),
        torch.randn(1, 4, 5),
    )
    padded = torch.tensor(np.pad(x.numpy(), [(0, 0), (0, 1), (2, 2)], numpy_mode))
    assert torch.equal(layer(x), F.conv2d(padded, layer.weight, layer.bias, dilation=(1, 2)))


def test_transposed_convolution_meets_an_output_size():
    layer, x = nn.ConvTranspose2d(1, 1, 3, 2, 1), torch.ones(1, 1, 4, 4)
    assert layer(x, (8, 7)).shape == (1, 1, 8, 7)
    with pytest.raises(ValueError, match=r"from \[7, 7\] to \[8, 8\]"):
        layer(x, (9, 7))


def test_embedding_padding_row_starts_at_zero_and_pretrained_is_frozen():
    assert nn.Embedding(3, 2, padding_idx=-1).weight[2].tolist() == [0, 0]
    layer = nn.Embedding.from_pretrained(torch.eye(2))
    assert (layer(torch.tensor([1])).tolist(), layer.weight.requires_grad) == ([[0, 1]], False)


@pytest.mark.parametrize("need_weights", [False, True])
def test_attention_matches_its_formula(need_weights):
    layer = nn.MultiheadAttention(6, 2, batch_first=True).double()
    nn.init.normal_(layer.in_proj_bias)
    x, memory = torch.randn(2, 3, 6).double(), torch.randn(2, 4, 6).double()
    padding, bias = torch.tensor([[False] * 4, [False, True, False, True]]), torch.randn(3, 4).double()
    weights, shifts = (np.split(p.detach().numpy(), 3) for p in (layer.in_proj_weight, layer.in_proj_bias))
    q, k, v = (
        (t.numpy() @ w.T + b).reshape(2, -1, 2, 3) for t, w, b in zip((x, memory, memory), weights, shifts)
    )
    scores = (
        np.exp(np.einsum("bqhf,bkhf->bhqk", q, k) / 3**0.5 + bias.numpy()) * ~padding.numpy()[:, None, None]
    )
    mixed = np.einsum("bhqk,bkhf->bqhf", scores / scores.sum(-1, keepdims=True), v).reshape(2, 3, 6)
    output, _ = layer(x, memory, memory, padding, need_weights, bias)
    assert torch.allclose(output, layer.out_proj(torch.tensor(mixed)))


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_causal_transformer_does_not_see_the_future(norm_first):
    model = nn.Transformer(8, 2, 1, 2, 16, dropout=0.0, norm_first=norm_first)
    source, target = torch.randn(3, 2, 8), torch.randn(5, 2, 8)
    whole = model(source, target, tgt_mask=model.generate_square_subsequent_mask(5))
    start = model(source, target[:3], tgt_mask=model.generate_square_subsequent_mask(3), tgt_is_causal=False)
    assert torch.allclose(whole[:3], start, atol=1e-5)


def lazy_model():
    return nn.Sequential(nn.LazyConv1d(4, 2), nn.LazyBatchNorm1d(), nn.Flatten(), nn.LazyLinear(3))


def test_lazy_layers_become_the_eager_ones():
    model, x = lazy_model().double(), torch.randn(5, 2, 4).double()
    weight = model[0].weight
    with pytest.raises(ValueError, match="no values"):
        weight + 1
    model(x)
    assert repr(model) == repr(
        nn.Sequential(nn.Conv1d(2, 4, 2), nn.BatchNorm1d(4), nn.Flatten(), nn.Linear(12, 3))
    )
    assert model[0].weight is weight
    loaded = lazy_model().double()
    loaded.load_state_dict(model.state_dict())
    assert torch.equal(loaded(x), model(x))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    ("error", "build"),
    [
        (ValueError, lambda: nn.Conv1d(3, 4, 1, groups=2)),
        (ValueError, lambda: nn.Conv1d(1, 1, 1, stride=2, padding="same")),
        (ValueError, lambda: nn.ConvTranspose1d(1, 1, 1, padding_mode="reflect")),
        (ValueError, lambda: nn.Dropout(1.5)),
        (ValueError, lambda: nn.GroupNorm(2, 3)),
        (ValueError, lambda: nn.BatchNorm2d(2)(torch.ones(3, 2))),
        (AssertionError, lambda: nn.Embedding(2, 2, padding_idx=2)),
        (AssertionError, lambda: nn.MultiheadAttention(3, 2)),
        (RuntimeError, lambda: nn.TransformerEncoderLayer(2, 1, activation="swish")),
    ],
)
def test_impossible_settings_are_refused(error, build):
    with pytest.raises(error):
        build()


def test_adaptive_softmax_scores_targets_as_its_full_distribution_does():
    layer, x, targets = (
        nn.AdaptiveLogSoftmaxWithLoss(16, 9, [2, 5]),
        torch.randn(4, 16),
        torch.tensor([1, 8, 2, 5]),
    )
    everything, result = layer.log_prob(x), layer(x, targets)
    assert torch.allclose(everything.exp().sum(1), torch.ones(4))
    assert torch.allclose(result.loss, F.nll_loss(everything, targets))


def test_data_parallel_calls_its_module_and_prefixes_its_keys():
    layer, x = nn.Linear(2, 2), torch.randn(3, 2)
    assert torch.equal(nn.DataParallel(layer)(x), layer(x))
    assert list(nn.DataParallel(layer).state_dict()) == ["module.weight", "module.bias"]


def test_one_permuted_image_is_not_taken_for_channels_last():
    image = torch.ones(6, 6, 3).permute(2, 0, 1).unsqueeze(0)
    assert nn.Conv2d(3, 4, 3)(image).is_contiguous() and nn.MaxPool2d(2)(image).is_contiguous()


@pytest.mark.parametrize(("size", "sums"), [(2, [1, 4, 9, 16]), (3, [5, 14, 29, 25]), (4, [5, 14, 29, 25])])
def test_cross_map_normalisation_sums_the_neighbouring_channels(size, sums):
    x = torch.arange(1.0, 5).view(1, 4, 1, 1)
    layer = nn.CrossMapLRN2d(size, alpha=size, beta=1, k=1)
    torch.testing.assert_close(layer(x), x / (1 + torch.tensor(sums).view_as(x)))
    with pytest.raises(ValueError, match="N, C, H, W"):
        layer(x[0])
