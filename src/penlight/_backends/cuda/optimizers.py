"""An elementwise optimizer's step, as one kernel that is generated from its definition."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from penlight import _C
from penlight._backends.cuda.elementwise import run_batched
from penlight._backends.cuda.memory import address
from penlight._backends.cuda.tracing import Trace, Untraceable
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.arrays import widened_type
from penlight._dispatch.kernels import tuned
from penlight._ops.optim import steps
from penlight._ops.optim.steps import SCALARS, Formula, Options, Row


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


def _run(rule: Callable[..., Sequence[Tensor]], rows: Sequence[Sequence[Tensor]]) -> bool:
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


def _step_together(rows: Sequence[Row], names: list[str], formula: Formula, options: Options) -> bool:
    scalars = {at: name for at, name in enumerate(names, 2) if name in SCALARS}
    state = {name: steps.working_copy(rows[0][at].cpu()) for at, name in scalars.items()}
    buffers = [name for name in names if name not in SCALARS]

    def rule(value: Tensor, grad: Tensor, *entries: Tensor) -> list[Tensor]:
        state.update(zip(buffers, entries))
        return [steps.next_value(value, grad, state, formula, options), *(state[name] for name in buffers)]

    if not _run(rule, [[each for at, each in enumerate(row) if at not in scalars] for row in rows]):
        return False
    for at, name in scalars.items():
        for row in rows:
            row[at].copy_(state[name])
    return True


@tuned(steps._optimizer_step_, on=CUDA)
def _(
    params: Row, grads: Row, entries: Row, names: list[str], rule: str, formula: Formula, options: Options
) -> Any:
    """Rows that agree in their dtypes and counts take their step together."""
    if options.get("differentiable") or not all(param.is_cuda for param in params):
        return NotImplemented
    options, is_scalar = steps.with_numbers(options), [False, False, *(name in SCALARS for name in names)]
    batches = defaultdict(list)
    for row in steps.checked_rows(params, grads, entries, names):
        batches[tuple(each.item() if single else each.dtype for each, single in zip(row, is_scalar))].append(
            row
        )
    for batch in batches.values():
        if not _step_together(batch, names, formula, options):
            for row in batch:
                steps.step_on_copies(row, names, formula, options)
    return None
