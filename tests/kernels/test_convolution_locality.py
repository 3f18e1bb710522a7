"""A convolution's result, and either gradient, depends only on the values that its definition reads."""

import pytest

import penlight as torch
from penlight.nn import functional as F

# Batch, channels and side. Winograd's method is the cheapest for most of them on every instruction set.
SHAPES = [(1, 64, 28), (8, 32, 16), (4, 128, 13), (16, 16, 32)]
for_shapes = pytest.mark.parametrize(("batch", "channels", "side"), SHAPES)


def passes(x, weight, gradient, padding=1):
    leaves = x.clone().requires_grad_(), weight.clone().requires_grad_()
    result = F.conv2d(*leaves, padding=padding)
    return result.detach(), *torch.autograd.grad(result, leaves, gradient)


def operands(batch, channels, side):
    images = (batch, channels, side, side)
    return torch.randn(images), torch.randn(channels, channels, 3, 3), torch.randn(images)


def test_convolution_over_a_hole_in_a_mask_is_zero():
    """Partial convolutions find holes with `== 0`."""
    mask = torch.ones(1, 64, 32, 32)
    mask[:, :, 9:22, 9:22] = 0
    counts = F.conv2d(mask, torch.ones(64, 64, 3, 3), padding=1)
    assert (counts[:, :, 10:21, 10:21] == 0).all()


def test_a_masked_convolution_has_gradients_only_in_its_receptive_field():
    weight = torch.randn(64, 64, 3, 3)
    weight[:, :, 1, 1:] = weight[:, :, 2] = 0
    x = torch.randn(1, 64, 28, 28, requires_grad=True)
    F.conv2d(x, weight, padding=1)[0, :, 13, 13].sum().backward()
    assert (x.grad.abs().sum(1) > 0).sum() == 4


@for_shapes
@pytest.mark.parametrize("value", [1e30, float("inf"), float("nan")])
def test_one_pixel_changes_no_bit_of_the_results_that_never_read_it(batch, channels, side, value):
    x, weight, gradient = operands(batch, channels, side)
    before = passes(x, weight, gradient)
    x[0, 3, 5, 6] = gradient[0, 3, 5, 6] = value
    unread = torch.ones_like(x, dtype=torch.bool)
    unread[0, :, 4:7, 5:8] = False
    for old, new in zip(before[:2], passes(x, weight, gradient)):
        assert torch.equal(old[unread], new[unread]) and not (old == new)[~unread].any()


@for_shapes
def test_a_corner_pixel_reaches_the_gradients_of_four_taps(batch, channels, side):
    x, weight, gradient = operands(batch, channels, side)
    before = passes(x, weight, gradient)[2]
    x[0, :, 0, 0] = 1e30
    changed = (passes(x, weight, gradient)[2] != before).any(0).any(0)
    assert changed.tolist() == [[True, True, False], [True, True, False], [False] * 3]


@for_shapes
def test_a_tap_that_meets_only_zeros_has_no_gradient(batch, channels, side):
    x, weight, gradient = operands(batch, channels, side)
    gradient[:, :, :6] = gradient[:, :, 7:] = x[:, :, 5] = 0
    slope = passes(x, weight, gradient)[2]
    assert (slope[:, :, 0] == 0).all() and (slope[:, :, 1:] != 0).all()


@for_shapes
@pytest.mark.parametrize("masked", [slice(None), slice(7, 8)], ids=["every channel", "one channel"])
def test_a_causal_kernel_never_reads_the_future(batch, channels, side, masked):
    x, weight, _ = operands(batch, channels, side)
    for _ in range(3):  # what is remembered of the weight must not outlast the masking
        F.conv2d(x, weight, padding=1)
    weight[masked, :, 2] = 0
    before = F.conv2d(x, weight, padding=1)
    for row in (7, 6):
        x[:, :, row:] = 1e4 * torch.randn_like(x[:, :, row:])
        assert torch.equal(F.conv2d(x, weight, padding=1)[:, masked, :row], before[:, masked, :row])


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_lower_precision_is_used_only_while_it_is_permitted(precision):
    values = operands(8, 64, 28)
    exact = passes(*values)
    torch.set_float32_matmul_precision(precision)
    try:
        assert not any(map(torch.equal, passes(*values), exact))
    finally:
        torch.set_float32_matmul_precision("highest")
    assert all(map(torch.equal, passes(*values), exact))
