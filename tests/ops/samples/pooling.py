"""The oracles visit one window at a time. A window is a list of input indices for each dimension."""

import itertools
import math

import numpy as np

from tests.ops.table import NUMBERS, call, data, entry


def spread(value, rank):
    return tuple(value) if isinstance(value, tuple) else (value,) * rank


def sliding(sizes, kernel, stride=None, padding=0, dilation=1, ceil_mode=False):
    """For each dimension, each window's taps within the padded input."""
    settings = (spread(value, len(sizes)) for value in (kernel, stride or kernel, padding, dilation))
    for size, taps, step, margin, gap in zip(sizes, *settings):
        last = size + margin - (taps - 1) * gap - 1
        end = min(last + step, size) if ceil_mode else last + 1
        yield [
            range(start, min(start + taps * gap, size + margin), gap) for start in range(-margin, end, step)
        ]


def even(sizes, counts):
    for size, count in zip(sizes, spread(counts, len(sizes))):
        count = size if count is None else count
        yield [range(at * size // count, math.ceil((at + 1) * size / count)) for at in range(count)]


def over_windows(x, windows, reduce):
    """Stacks `reduce(elements, their flat positions, the number of taps)` of every window."""
    windows = list(windows)
    lead, sizes = x.shape[: -len(windows)], x.shape[-len(windows) :]
    planes, results = x.reshape(*lead, math.prod(sizes)), []
    for window in itertools.product(*windows):
        inside = ([tap for tap in taps if 0 <= tap < size] for taps, size in zip(window, sizes))
        places = np.ravel_multi_index(np.ix_(*inside), sizes).ravel()
        results.append(reduce(planes[..., places], places, math.prod(map(len, window))))
    return np.stack(results, -1).reshape(*lead, *map(len, windows))


def maxima(x, windows, return_indices):
    windows = list(windows)
    values = over_windows(x, windows, lambda part, *_: part.max(-1))
    indices = over_windows(x, windows, lambda part, places, _: places[part.argmax(-1)])
    return (values, indices) if return_indices else values


def means(x, windows, count_include_pad=True, divisor_override=None):
    def mean(part, places, taps):
        return part.sum(-1) / (divisor_override or (taps if count_include_pad else len(places)))

    return over_windows(x, windows, mean)


def fractional_with_indices(x, kernel, counts, _random_samples):
    def windows(phases):
        for size, count, phase in zip(x.shape[2:], counts, phases[::-1] if len(counts) == 2 else phases):
            slope = (size - kernel) / (count - 1)
            starts = [int((at + phase) * slope) - int(phase * slope) for at in range(count - 1)]
            yield [range(start, start + kernel) for start in [*starts, size - kernel]]

    planes = [maxima(x[at], windows(_random_samples[at]), True) for at in np.ndindex(x.shape[:2])]
    return tuple(np.reshape(part, (*x.shape[:2], *counts)) for part in zip(*planes))


def fractional(*args, **options):
    return fractional_with_indices(*args, **options)[0]


def add_entries(rank, sizes):
    def max_pool(x, *window, return_indices=False, **options):
        return maxima(x, sliding(x.shape[-rank:], *window, **options), return_indices)

    def avg_pool(x, *window, ceil_mode=False, **options):
        return means(x, sliding(x.shape[-rank:], *window, ceil_mode=ceil_mode), **options)

    def lp_pool(x, power, *window):
        return over_windows(
            x, sliding(x.shape[-rank:], *window), lambda part, *_: np.linalg.norm(part, power, -1)
        )

    def adaptive_max_pool(x, counts, return_indices=False):
        return maxima(x, even(x.shape[-rank:], counts), return_indices)

    def max_unpool(x, indices, kernel):
        planes = np.zeros((2, 2**rank * kernel**rank))
        np.put_along_axis(planes, indices.reshape(2, -1), x.reshape(2, -1), -1)
        return planes.reshape(2, *[2 * kernel] * rank)

    def add(name, *args, **options):
        entry(f"nn.functional.{name.format(f'{rank}d')}", *args, **options)

    batch, single, empty = data(2, 2, *sizes), data(2, *sizes), data(0, 2, *sizes)
    windows = [call(batch, 2), call(single, 3, 2, 1), call(batch, 2, 3, 1, ceil_mode=True), call(empty, 2)]
    windows.append(call(batch, (1, 2, 3)[-rank:], (2, 1, 1)[-rank:], (0, 1, 1)[-rank:]))
    misfits = [
        call(batch, 0),
        call(batch, 2, 0),
        call(batch, 2, 1, 2),
        call(batch, 99),
        call(data(*sizes), 1),
    ]
    errors = [*((RuntimeError, sample) for sample in misfits), (TypeError, call(batch, 2.0))]
    shares = [call(batch, 1), call(batch, 2), call(single, 5), call(batch, (None, None, 3)[-rank:])]
    refused = [(RuntimeError, call(batch, -1)), (RuntimeError, call(batch, (2,) * (rank + 1)))]
    cells, spots = data(2, *[2] * rank), np.arange(2 ** (rank + 1)).reshape(2, *[2] * rank)

    add("max_pool{}", max_pool, *windows, call(batch, 2, 1, 1, 2), dtypes=NUMBERS, errors=errors)
    add("max_pool{}_with_indices", lambda *args: max_pool(*args, return_indices=True), call(batch, 3, 2, 1))
    divisors = call(batch, 3, 2, 1, count_include_pad=False), call(batch, 2, divisor_override=3)
    add("avg_pool{}", avg_pool, *windows, *divisors, errors=errors)
    add("lp_pool{}", lp_pool, call(batch, 2, 2), call(single, math.inf, 3, 2), call(single, -math.inf, 2))
    add(
        "adaptive_avg_pool{}",
        lambda x, counts: means(x, even(x.shape[-rank:], counts)),
        *shares,
        errors=refused,
    )
    add("adaptive_max_pool{}", adaptive_max_pool, *shares, errors=refused)
    add("adaptive_max_pool{}_with_indices", lambda *args: adaptive_max_pool(*args, True), *shares[1:3])
    misplaced = [
        (RuntimeError, call(cells, spots + 99, 2)),
        (ValueError, call(cells, spots, 2, output_size=(9,) * rank)),
    ]
    add("max_unpool{}", max_unpool, call(cells, spots, 2), errors=misplaced)
    if rank > 1:
        phases = np.random.default_rng(0).random((2, 2, rank))
        sample = call(batch, 2, (2, 3, 7)[-rank:], _random_samples=phases)
        add("fractional_max_pool{}", fractional, sample, errors=[(ValueError, call(batch, 2))])
        add("fractional_max_pool{}_with_indices", fractional_with_indices, sample)


add_entries(1, (38,))
add_entries(2, (6, 34))
add_entries(3, (4, 6, 10))
