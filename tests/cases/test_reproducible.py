"""On one machine, equal values give equal bits, whatever the layout or the thread count."""

import pytest

import penlight as torch
import penlight.nn.functional as F

OPERATIONS = {
    "sum-rows": (lambda x: x.sum(0), [(1000, 300)]),
    "sum-all": (lambda x: x.sum(), [(700, 900)]),
    "variance": (lambda x: x.var((0, 2)), [(40, 30, 50)]),
    "softmax": (lambda x: x.softmax(1), [(70, 333)]),
    "gelu": (F.gelu, [(37, 101)]),
    "matmul": (torch.matmul, [(70, 600), (600, 90)]),
    "one-row-linear": (F.linear, [(1, 700), (500, 700)]),
    "conv": (lambda x, w: F.conv2d(x, w, padding=1), [(4, 32, 14, 14), (48, 32, 3, 3)]),
    "conv-transpose": (lambda x, w: F.conv_transpose2d(x, w, stride=2), [(4, 16, 7, 7), (16, 8, 4, 4)]),
    "batch-norm": (lambda x: F.batch_norm(x, None, None, training=True), [(8, 16, 12, 12)]),
    "layer-norm": (lambda x, w: F.layer_norm(x, (200,), w), [(300, 200), (200,)]),
    "attention": (F.scaled_dot_product_attention, [(2, 4, 50, 32)] * 3),
}


def dense(x):
    return x.clone()


def reversed_dims(x):
    order = list(reversed(range(x.dim())))
    return x.permute(order).contiguous().permute(order)


def second_dim_last(x):
    return x.movedim(1, -1).contiguous().movedim(-1, 1) if x.dim() > 2 else x.clone()


def with_gaps(x):
    canvas = torch.full((*x.shape[:-1], 2 * x.shape[-1] + 1), float("nan"))
    return canvas[..., 1::2].copy_(x)


def result_and_gradients(operation, values, layout, threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        inputs = [layout(value).requires_grad_() for value in values]
        result = operation(*inputs)
        upstream = torch.arange(result.numel()).float().sin().reshape(result.shape)
        return [
            result.detach(),
            *torch.autograd.grad(result, inputs, layout(upstream) if result.dim() else upstream),
        ]
    finally:
        torch.set_num_threads(before)


def operations_that_differ(settings):
    differing = []
    for name, (operation, shapes) in OPERATIONS.items():
        values = [torch.randn(shape) for shape in shapes]
        expected = result_and_gradients(operation, values, dense, 1)
        for layout, threads in settings:
            actual = result_and_gradients(operation, values, layout, threads)
            if not all(map(torch.equal, actual, expected)):
                differing.append(name)
                break
    return differing


@pytest.mark.beyond_torch
def test_bits_do_not_depend_on_layout():
    assert operations_that_differ([(reversed_dims, 1), (second_dim_last, 1), (with_gaps, 1)]) == []


@pytest.mark.beyond_torch
def test_bits_do_not_depend_on_the_thread_count():
    assert operations_that_differ([(dense, 2), (dense, 3)]) == []
