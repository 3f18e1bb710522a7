"""Convolutions that keep to channels-last, and the steps that their kernels finish with."""

import random

import pytest

import penlight as torch
import penlight.nn.functional as F
from penlight import nn
from tests.fusion.both_ways import assert_same_both_ways, is_kept, is_pending, observed

ENDINGS = [
    lambda y, norm, other: y,
    lambda y, norm, other: norm(y),
    lambda y, norm, other: norm(y).relu_(),
    lambda y, norm, other: F.relu6(norm(y), inplace=True),
    lambda y, norm, other: (norm(y) + other).relu(),
    lambda y, norm, other: other.clone().add_(norm(y)).relu_(),
    lambda y, norm, other: F.hardswish(norm(y)),
    lambda y, norm, other: F.silu(y) * other[:1, :, :1, :1] + y,
    lambda y, norm, other: y.clamp(0.1, 0.3),
    lambda y, norm, other: F.max_pool2d(y.relu(), 3, 2, 1, ceil_mode=True),
]


def random_layer(seed, dtype):
    choose = random.Random(seed).choice
    groups, inputs, outputs = choose(
        [(1, choose([1, 3, 16, 33, 128, 200]), choose([8, 16, 27, 64, 80, 170]))] * 4
        + [(choose([8, 24, 70, 144]), 1, 1)] * 2
        + [(choose([2, 3]), choose([1, 4, 7]), choose([2, 8, 20]))]
    )
    kernel = choose([(1, 1), (1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (2, 3), (1, 5), (3, 1)])
    settings = choose([1, 1, 1, 2, (2, 1), 3]), choose([0, 1, 1, (2, 0), 3]), choose([1, 1, 1, 1, 2]), groups
    shape = choose([1, 1, 3]), groups * inputs, choose([13, 14, 17, 30]), choose([13, 16, 29])
    torch.manual_seed(seed)
    bias = torch.randn(groups * outputs).to(dtype) if choose([True, False]) else None
    weight = torch.randn(groups * outputs, inputs, *kernel) / (inputs * kernel[0] * kernel[1]) ** 0.5
    return torch.randn(shape).to(dtype), weight.to(dtype), bias, settings


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("first", range(0, 160, 20))
def test_a_layer_and_its_ending(first, dtype):
    for seed in range(first, first + 20):
        x, weight, bias, settings = random_layer(seed, dtype)
        plain = F.conv2d(x.clone().requires_grad_(), weight, bias, *settings)
        exact = F.conv2d(x.double(), weight.double(), None if bias is None else bias.double(), *settings)
        tolerance = 1e-4 if dtype is torch.float32 else 1e-2
        assert torch.allclose(plain.double(), exact, tolerance, tolerance), seed
        for images in (x, x, x.contiguous(memory_format=torch.channels_last)):  # the second uses kept weights
            assert observed(F.conv2d(images, weight, bias, *settings))[1] == observed(plain)[1], seed
        mean, spread, scale, shift = torch.rand(4, len(weight)).to(dtype)
        other = F.conv2d(x, weight.flip(0), None, *settings)

        def program(x=x, weight=weight, bias=bias, settings=settings):
            def norm(y):
                return F.batch_norm(y, mean, spread, scale, shift)  # noqa: B023

            return [ending(F.conv2d(x, weight, bias, *settings), norm, other) for ending in ENDINGS]  # noqa: B023

        assert_same_both_ways(program)


@pytest.mark.parametrize("outputs", [8, 16, 24, 44, 112])
@pytest.mark.parametrize("inputs", [5, 900])  # the second takes several blocks of a panel
def test_every_count_of_pixels_is_finished_in_its_place(inputs, outputs):
    torch.manual_seed(0)
    weight, bias = torch.randn(outputs, inputs, 1, 1), torch.randn(outputs)
    mean, spread, scale, shift = torch.rand(4, outputs)
    for pixels in (*range(1, 60), 241, 485):
        x = torch.randn(1, inputs, 1, pixels).contiguous(memory_format=torch.channels_last)
        other = torch.randn(1, outputs, 1, pixels).contiguous(memory_format=torch.channels_last)
        plain, fused = (
            F.relu6(F.batch_norm(F.conv2d(images, weight, bias), mean, spread, scale, shift) + other)
            for images in (x.contiguous().clone().requires_grad_(), x)
        )
        assert observed(fused)[1] == observed(plain)[1], pixels


@pytest.mark.parametrize("flaw", [float("inf"), float("nan")])
@pytest.mark.parametrize("size", [1, 3])
def test_values_that_are_not_finite(flaw, size):
    def program():
        x = torch.randn(1, 32, 24, 24)
        x[0, 3, 5, 7] = flaw
        weight = torch.randn(32, 32, size, size)
        return [
            ending(F.conv2d(x, weight, padding="same" if size == 1 else 1), torch.neg, x)
            for ending in ENDINGS
        ]

    assert_same_both_ways(program)


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_bits_do_not_depend_on_threads(threads):
    before = torch.get_num_threads()
    layers = [random_layer(seed, dtype) for seed in range(15) for dtype in (torch.float32, torch.bfloat16)]

    def run():
        return [
            observed(F.gelu(F.conv2d(x, weight, bias, *settings))) for x, weight, bias, settings in layers
        ]

    expected = run()
    torch.set_num_threads(threads)
    try:
        assert run() == expected
    finally:
        torch.set_num_threads(before)


@torch.no_grad()
def test_the_layout_lasts_from_layer_to_layer():
    layers = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.BatchNorm2d(32),
        nn.ReLU(True),
        nn.MaxPool2d(2),
        nn.Conv2d(32, 32, 3, groups=32),
        nn.Hardswish(),
        nn.Conv2d(32, 48, 3),
        nn.ReLU6(),
    ).eval()
    states = []
    for layer in layers:
        layer.register_forward_hook(lambda _, x, y: states.append((is_kept(y), y.is_contiguous())))
    result = layers(torch.randn(1, 3, 32, 32))
    assert states == [(True, True)] * len(layers)
    assert not is_pending(result)
    result.tolist()
    assert not is_kept(result)


@pytest.mark.parametrize("size", [2, 5, 14])
def test_pooling_takes_the_first_of_equal_zeros(size):
    def program():
        zeros = F.conv2d(torch.randn(2, 64, 14, 14), torch.randn(64, 64, 1, 1)) * 0
        pooled = F.max_pool2d(zeros, size)
        assert torch.equal(pooled[..., 0, 0].signbit(), zeros[..., 0, 0].signbit())
        return [pooled]

    assert_same_both_ways(program)
