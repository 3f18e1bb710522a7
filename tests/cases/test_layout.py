"""A result never depends on how a tensor is laid out, and no view reaches outside its storage."""

import numpy as np
import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from tests.oracles import array, assert_close, assert_right_or_refused

ERRORS = (RuntimeError, ValueError, IndexError)


@pytest.mark.beyond_torch
def test_matmul_into_one_of_its_operands():
    """out= may be an operand: the product is right, or the call is refused."""
    a, b = torch.randn(3, 3), torch.randn(3, 3)
    assert_right_or_refused(lambda: torch.matmul(a, b, out=a), a, array(a) @ array(b))


@pytest.mark.beyond_torch
def test_shifting_columns_onto_themselves():
    """Copying between overlapping slices reads the old values, or is refused."""
    history = torch.arange(24.0).reshape(2, 4, 3)
    expected = array(history)
    expected[:, 1:] = expected[:, :-1].copy()
    assert_right_or_refused(lambda: history[:, 1:].copy_(history[:, :-1]), history, expected)


@pytest.mark.beyond_torch
def test_in_place_triangle_of_an_expanded_tensor():
    """triu_() never zeroes entries it should keep just because they share an address."""
    square = torch.tensor([[1.0, 2.0, 3.0]]).expand(3, 3)
    assert_right_or_refused(square.triu_, square, np.triu(array(square)))


@pytest.mark.beyond_torch
def test_normal_fill_is_the_same_for_every_layout():
    """From one generator state, normal_() puts the same number at the same index."""
    dense, transposed = torch.empty(6, 8), torch.empty(8, 6).t()
    for tensor in (dense, transposed):
        tensor.normal_(generator=torch.Generator(tensor.device).manual_seed(3))
    assert_close(transposed, dense)


def test_softmax_into_a_stepped_output():
    """softmax(out=) fills exactly the elements of the view it is given."""
    x, canvas = torch.randn(3, 4), torch.zeros(3, 8)
    torch.softmax(x, 1, out=canvas[:, ::2])
    expected = np.zeros((3, 8))
    expected[:, ::2] = np.exp(array(x)) / np.exp(array(x)).sum(1, keepdims=True)
    assert_close(canvas, expected)


def test_sort_of_permuted_and_expanded_views():
    """Each sorted row comes from the matching row of the view."""
    base = torch.randn(2, 5, 7)
    for view in (base.transpose(0, 1), base.permute(2, 0, 1), base[:1].expand(3, 5, 7)):
        values, order = torch.sort(view, dim=-1)
        assert_close(values, np.sort(array(view)))
        assert_close(order, np.argsort(array(view)))


@pytest.mark.beyond_torch
def test_reinterpreting_a_contiguous_column_as_bytes():
    """The unused stride of a size-1 dimension does not stop view(dtype) after contiguous()."""
    column = torch.tensor([[1, 2, 300]], dtype=torch.int32).t().contiguous()
    expected = np.array([[1], [2], [300]], dtype=np.int32).view(np.uint8)
    assert column.view(torch.uint8).tolist() == expected.tolist()


@pytest.mark.beyond_torch
def test_fused_adam_with_a_gradient_in_another_layout():
    """The first Adam step moves each element against the sign of its own gradient."""
    start, gradient = torch.randn(5, 4), torch.randn(5, 4)
    parameter = nn.Parameter(start.t().contiguous().t())
    parameter.grad = gradient
    torch.optim.Adam([parameter], lr=0.1, fused=True).step()
    assert_close(parameter, array(start) - 0.1 * np.sign(array(gradient)), 1e-4)


def test_batch_norm_updates_strided_running_statistics():
    """Running statistics that are columns of a table are updated in that table."""
    x, table = torch.randn(6, 3, 2, 2), torch.ones(3, 3)
    F.batch_norm(x, table[:, 0], table[:, 2], training=True, momentum=0.5)
    mean, var = array(x).mean((0, 2, 3)), array(x).var((0, 2, 3), ddof=1)
    assert_close(table, np.stack([(1 + mean) / 2, np.ones(3), (1 + var) / 2], axis=1))


def test_padded_average_pool_gradient_in_channels_last():
    """Pooling gradients do not depend on the memory format of the input."""
    x, upstream = torch.randn(2, 3, 5, 5), torch.randn(2, 3, 3, 3)
    x = x.contiguous(memory_format=torch.channels_last).requires_grad_()
    F.avg_pool2d(x, 3, stride=2, padding=1).backward(upstream)
    expected = np.zeros((2, 3, 7, 7))
    for i, j in np.ndindex(3, 3):
        expected[:, :, 2 * i : 2 * i + 3, 2 * j : 2 * j + 3] += array(upstream)[:, :, i, j, None, None] / 9
    assert_close(x.grad, expected[:, :, 1:-1, 1:-1])


def test_group_norm_gradient_when_size_one_dimensions_blur_the_format():
    """GroupNorm gives the dense gradient for any dimension order of input and upstream gradient."""
    orders = [(0, 1, 2, 3), (0, 2, 3, 1), (2, 0, 1, 3), (2, 3, 0, 1), (2, 3, 1, 0)]

    def stored_as(tensor, order):
        flat = tensor.permute(order).reshape(-1).clone()
        return flat.view([tensor.shape[d] for d in order]).permute(np.argsort(order).tolist())

    def gradient(layer, x, upstream):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(layer(x), x, upstream)[0]

    layer = nn.GroupNorm(2, 6)
    for shape in [(5, 6, 1, 1), (1, 6, 3, 4), (2, 6, 1, 4)]:
        x, upstream = torch.randn(shape), torch.randn(shape)
        expected = gradient(layer, x, upstream)
        for first in orders:
            for second in orders:
                actual = gradient(layer, stored_as(x, first), stored_as(upstream, second))
                assert_close(actual, expected, 1e-3)


@pytest.mark.beyond_torch
def test_batch_norm_gradient_for_one_permuted_image():
    """A height-width-channel image made into a batch of one gets the textbook gradient."""
    x = torch.randn(4, 5, 3).permute(2, 0, 1).unsqueeze(0).requires_grad_()
    upstream = torch.randn(1, 3, 4, 5)
    nn.BatchNorm2d(3)(x).backward(upstream)

    def mean(values):
        return values.mean((0, 2, 3), keepdims=True)

    centred, up = array(x) - mean(array(x)), array(upstream)
    spread = np.sqrt(mean(centred**2) + 1e-5)
    assert_close(x.grad, (up - mean(up) - centred * mean(up * centred) / spread**2) / spread, 1e-4)


@pytest.mark.beyond_torch
def test_refused_resize_leaves_the_tensor_as_it_was(in_child):
    """If resize_() cannot grow borrowed memory, shape and values stay unchanged."""

    def body():
        tensor = torch.from_numpy(np.arange(4.0))
        try:
            tensor.resize_(30, 30)
        except ERRORS:
            shape = tuple(tensor.shape)
            assert shape == (4,)
        else:
            assert tensor.untyped_storage().nbytes() >= 900 * 8
        assert tensor.view(-1)[:4].tolist() == [0, 1, 2, 3]

    in_child(body)


@pytest.mark.beyond_torch
def test_reading_a_tensor_whose_storage_was_released(in_child):
    """Using a tensor after its storage was shrunk raises instead of crashing."""

    def body():
        tensor = torch.ones(64)
        tensor.untyped_storage().resize_(0)
        with pytest.raises(ERRORS):
            (tensor + 1).sum().item()

    in_child(body)


def test_as_strided_stays_inside_the_storage(in_child):
    """A view may end on the last stored element but not one past it."""

    def body():
        tensor = torch.arange(10.0)
        assert tensor.as_strided((2, 2), (5, 1), 3).tolist() == [[3, 4], [8, 9]]
        for size, stride, offset in [((2, 2), (5, 1), 4), ((11,), (1,), 0), ((2,), (1,), -1)]:
            with pytest.raises(ERRORS):
                tensor.as_strided(size, stride, offset)

    in_child(body)


@pytest.mark.beyond_torch
def test_reversed_numpy_array_through_dlpack(in_child):
    """Negative strides give the right values or an exception, never a dead process."""

    def body():
        source = np.arange(10.0).reshape(5, 2)[::-1]
        try:
            tensor = torch.from_dlpack(source)
        except (*ERRORS, BufferError):
            return
        assert_close(tensor, source)

    in_child(body)
