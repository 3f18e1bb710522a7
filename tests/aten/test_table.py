"""The ATen overloads that one mechanism gives many of: gradients, lists, in-place forms, tags."""

import pickle

import pytest

import penlight as torch
from tests.ops.harness import assert_close

aten = torch.ops.aten


def data(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator)


X, W, B, ALL = data(3, 4, 5), data(4), data(4).cos(), [True] * 3
KERNEL, LABELS = data(4, 2, 3), torch.tensor([0, 3, 1])
GEOMETRY = [1], [1], [1], False, [0], 2
# The forward op, its inputs, and the backward op of the first result's gradient and of all the results.
PAIRS = {
    "convolution": (
        lambda x, w, b: aten.convolution(x, w, b, *GEOMETRY),
        (X, KERNEL, B),
        lambda g, _: aten.convolution_backward(g, X, KERNEL, [4], *GEOMETRY, ALL),
    ),
    "batch_norm": (
        lambda x, w, b: aten._native_batch_norm_legit(x, w, b, True, 0.1, 1e-3),
        (X, W, B),
        lambda g, _, *saved: aten.native_batch_norm_backward(g, X, W, None, None, *saved, True, 1e-3, ALL),
    ),
    "group_norm": (
        lambda x, w, b: aten.native_group_norm(x, w, b, 3, 4, 5, 2, 1e-3),
        (X, W, B),
        lambda g, _, *saved: aten.native_group_norm_backward(g, X, *saved, W, 3, 4, 5, 2, ALL),
    ),
    "layer_norm": (
        lambda x, w, b: aten.native_layer_norm(x, [4], w, b, 1e-3),
        (X.mT, W, B),
        lambda g, _, *saved: aten.native_layer_norm_backward(g, X.mT, [4], *saved, W, B, ALL),
    ),
    "attention": (
        lambda q, k, v: aten._scaled_dot_product_flash_attention_for_cpu(q, k, v, 0.0, True),
        (X[None], X[None].sin(), X[None].cos()),
        lambda g, *saved: aten._scaled_dot_product_flash_attention_for_cpu_backward(
            g, X[None], X[None].sin(), X[None].cos(), *saved, 0.0, True
        ),
    ),
    "max_pool": (
        lambda x: aten.max_pool2d_with_indices(x, 2, 1),
        (X,),
        lambda g, _, places: aten.max_pool2d_with_indices_backward(g, X, 2, 1, 0, 1, False, places),
    ),
    "nll_loss": (
        lambda x: aten.nll_loss_forward(x, LABELS, W, 1, 3),
        (X[..., 0],),
        lambda g, _, total: aten.nll_loss_backward(g, X[..., 0], LABELS, W, 1, 3, total),
    ),
    "upsample": (
        lambda x: aten.upsample_linear1d(x, [8], False),
        (X,),
        lambda g, _: aten.upsample_linear1d_backward(g, [8], X.shape, False),
    ),
    "elu": (lambda x: aten.elu(x, 2, 3, 4), (X,), lambda g, y: aten.elu_backward(g, 2, 3, 4, True, y)),
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", PAIRS)
def test_a_backward_op_gives_what_autograd_does(name, mode):
    forward, inputs, backward = PAIRS[name]
    inputs = [each.clone().requires_grad_() for each in inputs]
    results = forward(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    grad = data(*results[0].shape).sin()
    with mode():
        found = backward(grad.clone(), *(each.detach() for each in results))
    found = found if isinstance(found, tuple) else (found,)
    assert not any(each.requires_grad for each in found)
    assert_close(found, torch.autograd.grad(results[0], inputs, grad), "float64", 100)


def test_a_derived_backward_op_can_be_differentiated_and_mapped():
    inputs = data(2, 3).requires_grad_(), data(2, 3).cos().requires_grad_()
    assert torch.autograd.gradcheck(aten.gelu_backward, inputs)
    assert_close(torch.vmap(aten.gelu_backward)(X, X.cos()), aten.gelu_backward(X, X.cos()), "float64")
    assert aten.gelu_backward(X.to("meta"), X.to("meta")).is_meta


def test_a_mask_leaves_gradients_out():
    found = aten.convolution_backward(X, X, KERNEL, None, *GEOMETRY, [False, True, False])
    assert [each is None for each in found] == [True, False, True]


def test_lists_and_in_place_forms():
    values = [torch.tensor([-1.0, 2.0]), torch.tensor(3.0)]
    assert aten._foreach_mul_.ScalarList(values, [2, 3]) is None
    assert [each.tolist() for each in aten._foreach_add(values, values, alpha=2)] == [[-6, 12], 27]
    x = X.clone().requires_grad_()
    changed = x * 1
    assert aten.silu_(changed) is changed
    assert_close(torch.autograd.grad(changed.sum(), x)[0], aten.silu_backward(x.new_ones(()), X), "float64")


def test_tags():
    assert aten.add.Tensor.tags == [torch.Tag.core, torch.Tag.pointwise, torch.Tag.pt2_compliant_tag]
    assert torch.Tag.inplace in aten.add_.Tensor.tags and torch.Tag.out in aten.add.out.tags
    assert pickle.loads(pickle.dumps([torch.Tag.core, aten.__and__.Tensor])) == [
        torch.Tag.core,
        aten.__and__.Tensor,
    ]


def test_what_cannot_be_done_is_refused():
    with pytest.raises(NotImplementedError, match="factors"):
        aten.upsample_nearest1d(X, [7], 2.0)
    with pytest.raises(RuntimeError, match="reduction"):
        aten.mse_loss(X, X, -1)
    with pytest.raises(RuntimeError, match="dtype"):
        aten._assert_tensor_metadata(X, dtype=torch.float32)
    with pytest.raises(RuntimeError, match="too big"):
        aten._assert_async(torch.tensor(False), "too big")
