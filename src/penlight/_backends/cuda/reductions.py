"""Sums, means, extremes, variances and the usual norms. They accumulate in float64."""

from __future__ import annotations

from functools import lru_cache
from itertools import groupby
from math import inf, prod
from typing import Any

from penlight._backends.cuda.launch import FLOATS, THREADS, ceil_div, kernel, power_of_two, words
from penlight._backends.cuda.memory import conformed, empty
from penlight._core.dtypes import HALVES, dtype, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.kernels import tuned
from penlight._dispatch.registry import Op
from penlight._ops.nn import normalization
from penlight._ops.reductions import basic, statistics
from penlight._ops.reductions.common import reduced_dims, reduced_shape, term_count

_WARP = 32
_TERMS_A_THREAD = 16
_ENOUGH_BLOCKS = 2048  # to fill any GPU; a constant, so that the bits do not depend on the model


@lru_cache(maxsize=1024)
def _plan(shape: Ints, dims: Ints, divisor: float) -> tuple[Ints | None, tuple[int, int], Any]:
    """An order of dimensions if they must be moved, the grid, and the `Shape` of reductions.cu."""
    sized = [(dim in dims, size) for dim, size in enumerate(shape) if size > 1]
    runs = [(key, prod(size for _, size in run)) for key, run in groupby(sized, lambda pair: pair[0])]
    if runs and not runs[-1][0]:
        runs.append((True, 1))
    if len(runs) > 4:
        order = sorted(range(len(shape)), key=dims.__contains__)
        moved = tuple(range(len(shape) - len(dims), len(shape)))
        return order, *_plan(tuple(shape[dim] for dim in order), moved, divisor)[1:]
    outer_results, outer_terms, inner_results, inner_terms = [1] * (4 - len(runs)) + [
        size for _, size in runs
    ]
    results, terms = outer_results * inner_results, outer_terms * inner_terms
    width, lane_step = min(power_of_two(terms // _TERMS_A_THREAD), THREADS), 1
    if inner_terms == 1 and inner_results > 1:  # neighbouring threads take neighbouring results
        width = min(width, THREADS // min(power_of_two(inner_results), _WARP))
        lane_step = THREADS // width
    blocks = ceil_div(results, THREADS // width)
    shares = min(ceil_div(terms, width * _TERMS_A_THREAD), ceil_div(_ENOUGH_BLOCKS, blocks))
    geometry = [results, outer_terms, inner_results, inner_terms, width, lane_step, float(divisor)]
    return None, (blocks, shares), words(geometry)


def reduce(
    reducer: str, input: Tensor, dim: Ints | None, keepdim: bool, divisor: float = 1, count: int = 1
) -> list[Tensor]:
    """The first `count` results of a reducer of reductions.cu. The input must not be empty."""
    order, grid, shape = _plan(input.shape, reduced_dims(input.ndim, dim), divisor)
    results = [empty(reduced_shape(input.shape, dim, keepdim), input.dtype) for _ in range(count)]
    outputs, size = (*results, None)[:2], results[0].numel()
    input = conformed(input if order is None else input.permute(order))
    partial = empty((size, grid[1], 2), float64) if grid[1] > 1 else None
    kernel("reductions.cu", "reduce", input.dtype, REDUCER=reducer)(
        grid, (THREADS,), shape, input, partial, *outputs
    )
    if partial is not None:
        finish = kernel("reductions.cu", "finish", input.dtype, REDUCER=reducer)
        finish.each(size * _WARP, shape, input, partial, grid[1], *outputs)
    return results


def _tune(op: Op, reducer: str, averages: bool = False) -> None:
    @tuned(op, *FLOATS, on=CUDA)
    def _(input: Tensor, dim: Ints | None, keepdim: bool, asked: dtype | None = None) -> Any:
        if not input.numel() or asked not in (None, input.dtype):
            return NotImplemented
        return reduce(reducer, input, dim, keepdim, term_count(input.shape, dim) if averages else 1)[0]


_tune(basic.sum, "Sum")
_tune(basic.mean, "Sum", averages=True)
_tune(basic.amax, "Largest")
_tune(basic.amin, "Smallest")

# The squares of these types fit in float64, with digits to spare.
_NARROW = (float32, *HALVES)


@tuned(statistics._norm, *_NARROW, on=CUDA)
def _(input: Tensor, order: float, dim: Ints | None, keepdim: bool) -> Any:
    reducer = {2: "Length", inf: "LargestSize"}.get(order)
    return reduce(reducer, input, dim, keepdim)[0] if reducer and input.numel() else NotImplemented


@tuned(statistics._var, *_NARROW, on=CUDA)
def _(input: Tensor, dim: Ints | None, keepdim: bool, divisor: float) -> Any:
    return reduce("Moments", input, dim, keepdim, divisor)[0] if input.numel() else NotImplemented


@tuned(normalization._channel_statistics, float32, on=CUDA)
def _(input: Tensor) -> Any:
    dims = (0, *range(2, input.ndim))
    variance, mean = reduce("Moments", input, dims, False, term_count(input.shape, dims), count=2)
    return mean, variance
