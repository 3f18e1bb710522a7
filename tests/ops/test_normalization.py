"""Normalisation at sizes that cross the kernels' blocks, its accuracy, and the running statistics."""

import numpy as np
import pytest

import penlight
import penlight.nn.functional as F
from tests.ops import harness
from tests.ops.harness import array, assert_close, assert_same_bits


def normal(*shape, seed=0):
    return penlight.from_numpy(np.random.default_rng(seed).standard_normal(shape, np.float32))


def training(x, weight=None, bias=None):
    return F.batch_norm(x, None, None, weight, bias, training=True)


def evaluation(x, weight=None, bias=None):
    mean = normal(x.shape[1], seed=4).to(x.dtype)
    return F.batch_norm(x, mean, mean * mean + 1, weight, bias)


def grouped(x, weight=None, bias=None):
    return F.group_norm(x, 2, weight, bias)


def layer(x, weight=None, bias=None):
    return F.layer_norm(x, x.shape[1:], weight, bias)


def root_mean_square(x, weight, bias):
    return F.rms_norm(x, x.shape[1:], weight, 1e-6) + bias


def with_gradients(function, shape, dtype, layout=harness.dense):
    x = layout(normal(*shape).to(dtype) * 2 + 1)
    inputs = [x, *(normal(shape[1], seed=seed).to(dtype) for seed in (1, 2))]
    result = function(*(tensor.requires_grad_() for tensor in inputs))
    return result, penlight.autograd.grad(result, inputs, layout(normal(*shape, seed=3).to(dtype)))


IMAGES = [(2, 4, 50, 47), (40, 6, 9, 13), (150, 134, 1, 3), (300, 270), (2, 18, 3, 5, 7), (9, 4, 1, 1)]
ROWS = [(700, 24), (37, 2500)]


@pytest.mark.parametrize(
    ("function", "shape"),
    [(function, shape) for function in (training, evaluation, grouped) for shape in IMAGES]
    + [(function, shape) for function in (layer, root_mean_square) for shape in ROWS],
)
def test_large_tensors_are_right_in_every_layout(function, shape):
    with harness.portable_kernels():
        exact = with_gradients(function, shape, penlight.float64)
    for dtype in ("float32", "float64"):
        with harness.threads(1):
            found = with_gradients(function, shape, getattr(penlight, dtype))
        assert_close(found, exact, dtype)
        with harness.threads(3):
            assert_same_bits(
                with_gradients(function, shape, getattr(penlight, dtype), harness.channels_last), found
            )


@pytest.mark.parametrize("function", [training, grouped, layer])
def test_a_large_offset_does_not_cancel(function):
    x = normal(6, 4, 60, 60) + 1000
    np.testing.assert_allclose(array(function(x)), array(function(x.double())), atol=3e-4)


@pytest.mark.parametrize("function", [training, evaluation, grouped])
@pytest.mark.parametrize("dtype", [penlight.float32, penlight.bfloat16])
def test_channels_last_stays_so(function, dtype):
    x = harness.channels_last(normal(2, 4, 3, 5).to(dtype))
    assert function(x).stride() == x.stride()
    with harness.portable_kernels():
        assert function(x).stride() == x.stride()


def test_a_nan_spoils_only_its_own_channel():
    x = normal(3, 20, 5, 5)
    x[1, 17, 4, 4] = float("nan")
    for tensor in (x, harness.channels_last(x)):
        assert training(tensor).isnan().sum((0, 2, 3)).tolist() == [0] * 17 + [75, 0, 0]


@pytest.mark.parametrize("dtype", [penlight.float32, penlight.float16])
def test_running_statistics_move_once_even_under_double_backward(dtype):
    x, mean, var = normal(5, 3, 4).to(dtype).requires_grad_(), penlight.ones(3), penlight.ones(3)
    result = F.batch_norm(x, mean, var, training=True, momentum=0.25)
    (slope,) = penlight.autograd.grad((result**3).sum(), x, create_graph=True)
    slope.sum().backward()
    expected = [0.75 + array(x).mean((0, 2)) / 4, 0.75 + array(x).var((0, 2), ddof=1) / 4]
    assert_close([mean, var], expected, "float32")


def test_instance_norm_tracks_the_means_of_its_statistics():
    x, mean, var = normal(5, 3, 4), penlight.zeros(3), penlight.zeros(3)
    F.instance_norm(x, mean, var, momentum=1.0)
    assert_close([mean, var], [array(x).mean((0, 2)), array(x).var(2, ddof=1).mean(0)], "float32")


def test_autograd_sees_the_update_of_running_statistics():
    mean, var, factor = penlight.zeros(3), penlight.ones(3), penlight.ones(3, requires_grad=True)
    product = (factor * mean).sum()
    F.batch_norm(normal(4, 3), mean, var, training=True)
    with pytest.raises(RuntimeError, match="modified"):
        product.backward()


def test_running_statistics_that_cannot_be_written_change_nothing():
    mean = penlight.zeros(3)
    with pytest.raises(RuntimeError, match="share memory"):
        F.batch_norm(normal(4, 3), mean, penlight.ones(1).expand(3), training=True)
    assert mean.tolist() == [0, 0, 0]


SCALE_FREE = {
    "layer": lambda x: F.layer_norm(x, (32,), eps=1e-12),
    "rms": lambda x: F.rms_norm(x, (32,), eps=1e-12),
    "group": lambda x: F.group_norm(x, 2, eps=1e-12),
    "instance": lambda x: F.instance_norm(x, eps=1e-12),
    "batch": lambda x: F.batch_norm(x, None, None, training=True, eps=1e-12),
    "native": lambda x: (lambda y, mean, scale: y + mean * scale)(
        *penlight.native_layer_norm(x, (32,), None, None, 0)
    ),
    "normalize": lambda x: F.normalize(x, dim=2),
    "normalize-3": lambda x: F.normalize(x, 3, dim=2),
    "cosine": lambda x: F.cosine_similarity(x, x.flip(0), dim=2),
}


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    ("dtype", "power"), [("float32", 60), ("float32", 83), ("float32", 118), ("float64", 700)]
)
@pytest.mark.parametrize("name", SCALE_FREE)
def test_huge_values_are_normalised_as_small_ones_are(name, dtype, power, create_graph):
    def result_and_slope(factor):
        x = normal(2, 4, 32).to(getattr(penlight, dtype)).requires_grad_()
        result = SCALE_FREE[name](x * factor)
        assert_close(SCALE_FREE[name](x.detach() * factor), result, "float32")
        return result, penlight.autograd.grad(harness.weighted_sum([result]), x, create_graph=create_graph)

    assert_close(result_and_slope(2.0**power), result_and_slope(1), "float32", 10)


def test_layer_norm_of_a_huge_row_leaves_its_neighbours_alone():
    row = penlight.linspace(-2, 3, 32)
    huge, small, even = F.layer_norm(penlight.stack([row * 1e25, row, penlight.full((32,), 2.0**127)]), (32,))
    penlight.testing.assert_close(huge, small, atol=1e-3, rtol=0)
    assert penlight.equal(small, F.layer_norm(row, (32,))) and not even.any()
