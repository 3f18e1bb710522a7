"""The pooling kernels against their definition, on ties, NaN and infinity."""

import itertools
import math
import random

import numpy as np
import pytest

import penlight as torch
from penlight.nn import functional as F

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_last_nan_or_the_first_maximum_wins(dtype):
    x = torch.tensor([[NAN, 1, NAN, 2, 2, 1, -INF, -INF, -INF]], dtype=dtype)
    values, indices = F.max_pool1d(x, 3, return_indices=True)
    np.testing.assert_array_equal(values.numpy(), [[NAN, 2, -INF]])
    assert indices.tolist() == [[2, 3, 6]]


@pytest.mark.parametrize("seed", range(60))
def test_random_windows_match_the_definition(seed):
    draw, rng = random.Random(seed), np.random.default_rng(seed)
    rank = draw.choice((1, 2, 2, 3))
    sizes = [*(draw.randint(7, 10) for _ in range(rank - 1)), draw.randint(7, 70)]
    kernel, stride = ([draw.randint(1, 4) for _ in sizes] for _ in range(2))
    window = kernel, stride, [draw.randint(0, size // 2) for size in kernel]
    ceil_mode, dilation, counts_padding = draw.random() < 0.5, draw.randint(1, 2), draw.random() < 0.5
    values = rng.choice([0, 1, 2, NAN, INF, -INF], (2, 3, *sizes), p=[0.32] * 3 + [0.01, 0.01, 0.02])

    def observe(dtype):
        x = torch.tensor(values, dtype=dtype, requires_grad=True)
        largest, indices = getattr(F, f"max_pool{rank}d")(x, *window, dilation, ceil_mode, True)
        mean = getattr(F, f"avg_pool{rank}d")(x, *window, ceil_mode, counts_padding)
        slopes = [
            torch.autograd.grad(y, x, torch.arange(y.numel(), dtype=dtype).view(y.shape))[0]
            for y in (largest, mean)
        ]
        return [tensor.detach().numpy() for tensor in (largest, indices, mean, *slopes)]

    for tuned, defined in zip(observe(torch.float32), observe(torch.float64)):
        np.testing.assert_allclose(tuned, defined, rtol=1e-5)


@pytest.mark.parametrize("window", [((5, 41), 1, 0), ((3, 19), (2, 7), (1, 9)), (4, 4, 2), ((1, 33), 40, 0)])
@pytest.mark.parametrize("rare", [3, NAN, INF])
def test_wide_windows(window, rare):
    values = np.random.default_rng(0).choice(
        [0, 1, 2, -INF, rare], (2, 3, 5, 41), p=[0.3, 0.3, 0.3, 0.08, 0.02]
    )
    values[0, 0], values[1] = -INF, np.maximum(values[1], 0)

    def observe(dtype):
        x = torch.tensor(values, dtype=dtype)
        largest = F.max_pool2d(x, *window, ceil_mode=True, return_indices=True)
        return *largest, F.max_pool2d(x, *window), F.avg_pool2d(x, *window, True, False)

    for tuned, defined in zip(observe(torch.float32), observe(torch.float64)):
        np.testing.assert_allclose(tuned, defined, rtol=1e-5)


@pytest.mark.parametrize("pool", [F.max_pool2d, F.avg_pool2d, F.adaptive_avg_pool2d, F.adaptive_max_pool2d])
def test_channels_last_in_gives_channels_last_out(pool):
    x = torch.randn(2, 3, 7, 7)
    assert pool(x, 2).is_contiguous()
    result = pool(x.contiguous(memory_format=torch.channels_last), 2)
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(result, pool(x, 2))


def test_uneven_adaptive_windows_keep_means_and_infinities():
    for size, count in itertools.product(range(1, 14), repeat=2):
        line = torch.arange(size, dtype=torch.float64) ** 2
        line[size // 2] = INF
        windows = [line[at * size // count : -(-(at + 1) * size // count)] for at in range(count)]
        expected = torch.stack([window.mean() for window in windows])
        torch.testing.assert_close(F.adaptive_avg_pool1d(line[None], count)[0], expected)
