"""Whole modules and optimizers that early releases pickled compute what they did then."""

import copy

import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F
from penlight.testing import assert_close
from tests.checkpoints.test_loading import load, saved

SIGNAL, IMAGE, VOLUME = (2, 4, 6), (2, 4, 6, 6), (2, 4, 4, 4, 4)
CLASSES = torch.tensor([0, 3, 1])


def from_before(layer, later, **earlier):
    """The layer after a save by a release that lacked the `later` settings, and had the `earlier` ones."""
    old = copy.deepcopy(layer)
    for name in [*later.split(), "_non_persistent_buffers_set", "_forward_hooks_with_kwargs"]:
        delattr(old, name)
    vars(old).update(earlier)
    return load(saved(old, zipped=False), weights_only=False)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("layer", "later", "inputs"),
    [
        (nn.Conv2d(4, 2, 3, padding=1), "padding_mode _reversed_padding_repeated_twice", [IMAGE]),
        (nn.ConvTranspose1d(4, 2, 3), "padding_mode", [SIGNAL]),
        (nn.AvgPool2d(2), "divisor_override", [IMAGE]),
        (nn.AvgPool3d(2), "padding ceil_mode count_include_pad divisor_override", [VOLUME]),
        (nn.BatchNorm1d(4), "track_running_stats num_batches_tracked", [SIGNAL]),
        (nn.InstanceNorm1d(4), "track_running_stats", [SIGNAL]),
        *((kind(), "dim", [SIGNAL]) for kind in (nn.Softmax, nn.Softmin, nn.LogSoftmax)),
        (nn.GELU(), "approximate", [SIGNAL]),
        (nn.Hardswish(), "inplace", [SIGNAL]),
        (nn.EmbeddingBag(4, 2), "sparse include_last_offset padding_idx", [CLASSES[None]]),
        (nn.PairwiseDistance(keepdim=True), "keepdim", [(3, 4)] * 2),
        (nn.Upsample(None, 2, "bilinear", True), "align_corners recompute_scale_factor", [IMAGE]),
        (nn.UpsamplingNearest2d(None, 2), "mode align_corners", [IMAGE]),
        (nn.CrossEntropyLoss(), "reduction ignore_index label_smoothing", [(3, 4), CLASSES]),
        (nn.BCEWithLogitsLoss(), "pos_weight", [SIGNAL] * 2),
        (nn.KLDivLoss(), "log_target", [SIGNAL] * 2),
        (nn.SmoothL1Loss(), "beta", [SIGNAL] * 2),
        (nn.LSTM(6, 3, 2, bidirectional=True), "proj_size _all_weights", [SIGNAL]),
        (nn.RNN(6, 3, 1, "relu", bias=False), "nonlinearity _all_weights", [SIGNAL]),
        (
            nn.MultiheadAttention(6, 2),
            "_qkv_same_embed_dim batch_first kdim vdim q_proj_weight",
            [SIGNAL] * 3,
        ),
        (nn.TransformerEncoderLayer(6, 2, 4), "activation norm_first", [SIGNAL]),
        (nn.TransformerDecoderLayer(6, 2, 4), "activation norm_first", [SIGNAL] * 2),
        (nn.Transformer(6, 2, 1, 1, 4), "batch_first", [SIGNAL] * 2),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, nn.Module) else "",
)
def test_a_layer_pickled_before_a_setting_existed(layer, later, inputs):
    old = from_before(layer, later)
    inputs = [torch.rand(shape) if isinstance(shape, tuple) else shape for shape in inputs]
    outputs = []
    for module in (old, layer):
        torch.manual_seed(0)
        outputs.append(module(*inputs))
    assert_close(*outputs, rtol=0, atol=0)
    assert_close(old.state_dict(), layer.state_dict())
    assert repr(old) == repr(layer)


def test_settings_that_were_spelt_otherwise():
    x = torch.rand(SIGNAL)
    for earlier, reduction in [
        ({"size_average": False}, "sum"),
        ({"size_average": True, "reduce": False}, "none"),
        ({"reduction": "elementwise_mean"}, "mean"),
    ]:
        assert_close(
            from_before(nn.L1Loss(), "reduction", **earlier)(x, -x), F.l1_loss(x, -x, reduction=reduction)
        )
    circular = from_before(
        nn.Conv1d(4, 2, 4, 1, 3, padding_mode="circular"), "_reversed_padding_repeated_twice"
    )
    assert_close(circular(x), F.conv1d(F.pad(x, (2, 1), "circular"), circular.weight, circular.bias))


def test_containers_of_parameters():
    assert [x.item() for x in from_before(nn.ParameterList([torch.ones(())]), "_size")] == [1]
    assert list(from_before(nn.ParameterDict({"a": torch.ones(())}), "_keys")) == ["a"]


def test_a_copy_gains_nothing():
    class GELU(nn.Module):
        pass

    norm = nn.BatchNorm1d(2)
    del norm.num_batches_tracked
    assert not hasattr(copy.deepcopy(GELU()), "approximate")
    assert not hasattr(copy.deepcopy(norm), "num_batches_tracked")


def test_a_module_that_names_the_old_backend():
    layer = nn.Linear(2, 2)
    layer._backend = "mark"
    call = b"ctorch.nn.backends.thnn\n_get_thnn_function_backend\n)R"
    loaded = load(saved(layer, zipped=False).replace(b"X\x04\x00\x00\x00mark", call), weights_only=False)
    assert loaded._backend is None and loaded.weight.equal(layer.weight)


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_an_optimizer_pickled_before_an_option_existed(name):
    new = getattr(torch.optim, name)([nn.Parameter(torch.ones(2))], 0.1)
    old = copy.deepcopy(new)
    for options in (old.defaults, *old.param_groups):
        for later in (
            "maximize",
            "foreach",
            "fused",
            "differentiable",
            "capturable",
            "decoupled_weight_decay",
        ):
            options.pop(later, None)
    weights = []
    for optimizer in (load(saved(old), weights_only=False), new):
        weights += optimizer.param_groups[0]["params"]
        weights[-1].grad = torch.ones(2)
        optimizer.step()
    assert weights[0].equal(weights[1]) and weights[0][0] < 1
