"""An elementwise optimizer's step, as one kernel that is generated from its definition."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise

from penlight import _C
from penlight._backends.cuda.elementwise import run_batched
from penlight._backends.cuda.memory import address
from penlight._backends.cuda.tracing import Trace, Untraceable
from penlight._core.tensor import Tensor
from penlight._dispatch.arrays import widened_type


def _lie_alike(row: Sequence[Tensor]) -> bool:
    shape, strides = row[0].shape, row[0].stride()
    return row[0]._is_dense() and all(
        each.is_cuda
        and not each._lazy
        and each.shape == shape
        and (each.stride() == strides or (each.is_contiguous() and row[0].is_contiguous()))
        for each in row
    )


def _overlap(rows: Sequence[Sequence[Tensor]]) -> bool:
    spans = sorted((address(each), each.nbytes) for row in rows for each in row)
    return any(start + size > following for (start, size), (following, _) in pairwise(spans))


def step(rule: Callable[..., Sequence[Tensor]], rows: Sequence[Sequence[Tensor]]) -> bool:
    """Takes the step for all rows, or returns False with nothing changed.

    A row is a parameter, its gradient and its state; all rows have the same dtypes. `rule(*row)` gives the
    next parameter and state, and writes nothing.
    """
    if not all(map(_lie_alike, rows)) or _overlap(rows):
        return False
    written = [(row[0], *row[2:]) for row in rows]
    if not _C.is_inference_mode_enabled() and any(each.is_inference() for row in written for each in row):
        return False
    trace = Trace()
    try:
        symbols = [trace.input(each) for each in rows[0]]
        results = trace.run(lambda: rule(*(each.to(widened_type(each.dtype)) for each in symbols)))
        for result, home in zip(results, written[0]):
            trace.output(result, home.dtype)
    except Untraceable:
        return False
    run_batched(trace.formula, [(*outputs, *row) for outputs, row in zip(written, rows)])
    for row in written:
        for each in row:
            _C.mark_written(each)
    return True
