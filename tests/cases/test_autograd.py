"""Gradients through views and in-place writes are right, or backward refuses to run."""

import numpy as np
import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from tests.oracles import array, assert_close, numeric_gradient


@pytest.mark.beyond_torch
def test_statistics_updated_between_forward_and_backward():
    """An eval-mode BatchNorm gradient uses the statistics of its own forward pass, or raises."""
    layer, x = nn.BatchNorm1d(3).eval(), torch.randn(4, 3, requires_grad=True)
    output = layer(x)
    layer.train()(torch.randn(16, 3) * 20)
    try:
        output.sum().backward()
    except RuntimeError:
        return
    assert_close(x.grad, np.full((4, 3), 1 / np.sqrt(1 + 1e-5)))


def test_two_training_passes_through_one_batch_norm_share_a_backward():
    """Updating running statistics does not invalidate an earlier training-mode pass."""
    layer, other = nn.BatchNorm1d(2).double(), torch.randn(4, 2, dtype=torch.float64)

    def loss(x):
        return (layer(x) ** 3).sum() + (layer(x * other) ** 3).sum()

    x = torch.randn(4, 2, dtype=torch.float64, requires_grad=True)
    loss(x).backward()
    assert_close(x.grad, numeric_gradient(loss, x), 1e-4)


@pytest.mark.beyond_torch
def test_gradients_of_two_leaves_never_share_memory():
    """Accumulating into one leaf's gradient leaves every other gradient alone."""
    a, b = torch.zeros(4, requires_grad=True), torch.zeros(4, requires_grad=True)
    for _ in range(2):
        ((a.view(2, 2) + b.view(2, 2)) * torch.tensor([[1.0, 2.0], [3.0, 4.0]])).sum().backward()
    assert a.grad.tolist() == [2, 4, 6, 8]
    assert b.grad.tolist() == [2, 4, 6, 8]


def test_as_strided_over_an_expanded_tensor():
    """Every use of a repeated element adds to that element's gradient."""
    x, weight = torch.randn(3, requires_grad=True), torch.randn(4, 3)
    (x.expand(2, 3).as_strided((4, 3), (0, 1)) * weight).sum().backward()
    assert_close(x.grad, array(weight).sum(0))


def doubled_through(view, base):
    view.as_strided((6,), (1,), 0).mul_(2)
    return base


@pytest.mark.beyond_torch
@pytest.mark.parametrize(
    "window",
    [
        lambda x: x[2:4].as_strided((6,), (1,), 0),
        lambda x: x[::2].as_strided((2, 3), (1, 1)),
        lambda x: x[1:2].expand(3).as_strided((3,), (2,)),
        lambda x: x[2:4].as_strided_((5,), (1,), 1),
        lambda x: torch.view_as_complex(x.view(3, 2))[:1].conj().as_strided((3,), (1,)).imag,
        lambda x: doubled_through(x[2:4], x) + x[1:].as_strided((1,), (1,), 0),
    ],
)
def test_as_strided_beyond_a_view_sends_gradient_to_its_base(window):
    """Every element that the window reads gets its gradient, to the second order too."""

    def cubed(x):
        return window(x * 1) ** 3

    x = torch.randn(6, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(cubed, x)
    assert torch.autograd.gradgradcheck(cubed, x)


def test_as_strided_beyond_a_view_still_sends_gradient_to_the_view():
    """The view that it was called on gets the gradient of its own elements."""
    view = torch.zeros(6, requires_grad=True)[2:4]
    (gradient,) = torch.autograd.grad(view.as_strided((6,), (1,), 0), view, torch.arange(6.0))
    assert gradient.tolist() == [2, 3]


def test_in_place_write_through_a_view_of_a_transposed_base():
    """A write through one view is seen by the gradients of the base and of older views."""

    def loss(x):
        base = x.t() * 2
        older = base[1]
        base[:, ::2].mul_(x[0, :3, None] + 1)
        return (base**2).sum() + (older**3).sum()

    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    loss(x).backward()
    assert_close(x.grad, numeric_gradient(loss, x), 1e-4)


def test_in_place_write_through_a_view_of_an_unbound_row():
    """Scaling a view of one unbind() output gives the right gradient, or raises."""
    x = torch.ones(2, 4, requires_grad=True)
    base = x * 1
    rows = base.unbind(0)
    try:
        rows[1].view(2, 2).mul_(5)
        (base.sum() + rows[1].sum()).backward()
    except RuntimeError:
        return
    assert x.grad.tolist() == [[1] * 4, [10] * 4]


def test_embedding_renormalisation_counts_as_a_write():
    """max_norm rewrites the table, so an earlier use gets its old values or an error."""
    table, scale = torch.full((2, 4), 3.0), torch.ones(2, 4, requires_grad=True)
    loss = (table * scale).sum()
    F.embedding(torch.tensor([1]), table, max_norm=1.0)
    assert_close(table[1], np.full(4, 0.5))
    try:
        loss.backward()
    except RuntimeError:
        return
    assert_close(scale.grad, np.full((2, 4), 3.0))


def test_grouped_strided_convolution_double_backward():
    """A gradient penalty through a grouped convolution matches finite differences."""
    x = torch.randn(2, 4, 6, 5, dtype=torch.float64, requires_grad=True)

    def penalty(kernel):
        output = F.conv2d(x, kernel, stride=2, padding=(0, 1), groups=2).tanh()
        (slope,) = torch.autograd.grad(output.sum(), x, create_graph=True)
        return (slope**2).sum()

    kernel = torch.randn(2, 2, 3, 2, dtype=torch.float64, requires_grad=True)
    penalty(kernel).backward()
    assert_close(kernel.grad, numeric_gradient(penalty, kernel), 1e-4)


def test_single_precision_lstm_double_backward():
    """A gradient penalty through a float32 LSTM matches float64 finite differences."""
    lstm, x = nn.LSTM(2, 3), torch.randn(3, 2, 2, requires_grad=True)

    def penalty(x):
        x.requires_grad_()
        (slope,) = torch.autograd.grad(lstm(x)[0].sum() * 10, x, create_graph=True)
        return (slope**2).sum()

    (actual,) = torch.autograd.grad(penalty(x), x)
    lstm.double()
    assert_close(actual, numeric_gradient(penalty, x), 1e-3)
