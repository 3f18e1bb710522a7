"""Pruning, orthogonal weights, CTC's gradient and other tools around the layers."""

import pytest

import penlight as torch
from penlight import nn
from penlight.nn import functional as F
from penlight.nn.attention import SDPBackend, sdpa_kernel
from penlight.nn.attention.bias import causal_lower_right, causal_upper_left
from penlight.nn.utils import parametrizations, parametrize, prune
from penlight.testing import assert_close


def test_ctc_has_the_gradient_of_scores_before_log_softmax():
    scores, targets = (
        torch.randn(6, 3, 4, dtype=torch.float64, requires_grad=True),
        torch.tensor([1, 1, 3, 2, 3]),
    )

    def loss(x):
        return F.ctc_loss(x.log_softmax(2), targets, [6, 4, 2], [3, 2, 0], reduction="none")

    assert torch.autograd.gradcheck(loss, scores)
    with pytest.raises(NotImplementedError):
        torch.autograd.grad(loss(scores).sum(), scores, create_graph=True)[0].square().sum().backward()


def test_pruning_adds_up_and_survives_training():
    layer = nn.Linear(4, 3)
    weight = nn.init.constant_(layer.weight, 0).detach().copy_(torch.arange(1.0, 13).view(3, 4))
    optimizer = torch.optim.SGD(layer.parameters(), 1)
    prune.l1_unstructured(layer, "weight", 0.25)
    prune.ln_structured(layer, "weight", 1, 1, dim=1)
    mask = torch.tensor([[0.0, 0, 0, 1], [0, 1, 1, 1], [0, 1, 1, 1]])
    expected = (weight - 1) * mask
    layer(torch.ones(4)).sum().backward()
    optimizer.step()
    assert prune.is_pruned(layer) and layer.weight_mask.equal(mask)
    assert prune.remove(layer, "weight").weight.equal(expected) and not prune.is_pruned(layer)
    assert layer.weight is optimizer.param_groups[0]["params"][0]


@pytest.mark.parametrize(("amount", "error"), [(13, ValueError), (1.5, ValueError), ("1", TypeError)])
def test_refused_pruning_changes_nothing(amount, error):
    layer = nn.Linear(4, 3)
    with pytest.raises(error):
        prune.random_unstructured(layer, "weight", amount)
    assert list(layer.state_dict()) == ["weight", "bias"] and not prune.is_pruned(layer)


@pytest.mark.parametrize("shape", [(3, 3), (2, 4), (4, 2)])
@pytest.mark.parametrize("name", ["matrix_exp", "cayley", "householder"])
def test_orthogonal_weights_stay_so_and_can_be_assigned(shape, name):
    layer = parametrizations.orthogonal(nn.Linear(*shape), orthogonal_map=name)
    layer.weight = start = nn.init.orthogonal_(torch.empty(shape[::-1]))
    assert_close(layer.weight, start)
    layer(torch.rand(shape[0])).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.3).step()
    assert_close(torch.linalg.svdvals(layer.weight), torch.ones(min(shape)))
    assert not layer.weight.allclose(start)


def test_parametrizations_move_to_another_module():
    source, target = parametrizations.weight_norm(nn.Linear(2, 3)), nn.Linear(2, 3)
    parametrize.transfer_parametrizations_and_params(source, target)
    assert target.parametrizations.weight.original1 is source.parametrizations.weight.original1
    assert target.weight.equal(source.weight)


def test_gradients_of_a_convolution():
    x, weight = torch.rand(2, 4, 6, 5, requires_grad=True), torch.rand(6, 2, 3, 2, requires_grad=True)
    output = F.conv2d(x, weight, None, 2, 1, 1, 2)
    output.backward(seed := torch.rand_like(output))
    assert_close(nn.grad.conv2d_input(x.shape, weight, seed, 2, 1, groups=2), x.grad)
    assert_close(nn.grad.conv2d_weight(x, weight.shape, seed, 2, 1, groups=2), weight.grad)


def test_only_convolutions_change_format():
    model = nn.Sequential(nn.Conv2d(2, 3, 2), nn.LayerNorm((2, 3, 2, 2)))
    nn.utils.convert_conv2d_weight_memory_format(model, torch.channels_last)
    assert (
        model[0].weight.is_contiguous(memory_format=torch.channels_last) and model[1].weight.is_contiguous()
    )


def test_causal_masks_under_any_backend():
    x = torch.rand(1, 2, 5, 4)
    whole = F.scaled_dot_product_attention(x, x, x, is_causal=True)
    with sdpa_kernel([SDPBackend.MATH]):
        assert_close(
            F.scaled_dot_product_attention(x[:, :, 3:], x, x, causal_lower_right(2, 5)), whole[:, :, 3:]
        )
        assert_close(
            F.scaled_dot_product_attention(x[:, :, :2], x, x, causal_upper_left(2, 5)), whole[:, :, :2]
        )


def test_options_of_linear_cross_entropy():
    arguments = torch.rand(3, 2), torch.rand(4, 2), torch.tensor([0, 3, 1])
    chunked = F.linear_cross_entropy(*arguments, options=nn.LinearCrossEntropyOptions(batch_chunk_size=2))
    assert_close(chunked, F.cross_entropy(F.linear(*arguments[:2]), arguments[2]))
    with pytest.raises(NotImplementedError, match="acc_dtype"):
        F.linear_cross_entropy(*arguments, options=nn.LinearCrossEntropyOptions(acc_dtype=torch.float64))
