"""Sums over the pixels of channels-last images, which are read where they lie."""

import pytest

import penlight as torch
from tests.ops.harness import assert_same_bits


@pytest.mark.parametrize("size", [(1, 2), (3, 1), (3, 3), (7, 7), (5, 13), (32, 32), (47, 53), (181, 182)])
@pytest.mark.parametrize("channels", [2, 8, 19, 64, 150])
def test_they_have_the_bits_of_planes(size, channels):
    planes = torch.randn(2, channels, *size) * 100
    pixels = planes.contiguous(memory_format=torch.channels_last)
    for part in (lambda x: x), (lambda x: x[1:, 1:]), (lambda x: x[..., 1:]), torch.Tensor.bfloat16:
        for op in torch.sum, torch.mean:
            assert_same_bits(op(part(pixels), (2, 3)), op(part(planes).contiguous(), (2, 3)))


def test_no_copy_is_made():
    pixels = torch.randn(1, 72, 28, 28).contiguous(memory_format=torch.channels_last)
    with torch.profiler.profile() as profile:
        pixels.mean((2, 3))
    assert "Hidden layout copies" not in profile.key_averages().table()
