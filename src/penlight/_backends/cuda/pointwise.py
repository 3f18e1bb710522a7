"""Every elementwise op, and every chain that the CPU fuses, as one generated kernel."""

from __future__ import annotations

import struct
from typing import Any

from penlight import _C
from penlight._backends.cuda.copies import layout_of
from penlight._backends.cuda.elementwise import Formula, Plan
from penlight._backends.cuda.tracing import Trace, Untraceable
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA
from penlight._dispatch.kernels import tuned, tuned_in_place
from penlight._dispatch.registry import ELEMENTWISE, Op
from penlight._dispatch.rules import can_cast
from penlight._ops.creation import ranges

_MOST_PLANS = 8192
_plans: dict[tuple[Any, ...], tuple[Plan, Tensor] | None] = {}


def _is_on_device(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cuda


def _key(value: Any) -> Any:
    """Numbers go by their bytes, which keep 1 from 1.0 and from True, and the signs of 0 and NaN apart."""
    if not isinstance(value, Tensor):
        return struct.pack("d", value) if isinstance(value, float) else repr(value)
    return layout_of(value) if value.is_cuda else (value.dtype, _key(value.item()))


def _planned(op: Op, target: Tensor | None, args: tuple[Any, ...]) -> tuple[Plan, Tensor] | None:
    """The plan, and a result on the meta device."""
    trace = Trace()
    try:
        symbols = [trace.input(value) if _is_on_device(value) else value for value in args]
        result = trace.run(trace.apply, op, symbols)
        trace.output(result, (result if target is None else target).dtype)
    except (Untraceable, RuntimeError, TypeError, ValueError):  # the definition words its own errors
        return None
    if any(result is symbol for symbol in symbols):
        return None
    if target is not None and (
        target._lazy or target.shape != result.shape or not can_cast(result.dtype, target.dtype)
    ):
        return None
    inputs = [value for value in args if _is_on_device(value)]
    return Plan(trace.formula, [result if target is None else target, *inputs]), result


def _run(op: Op, target: Tensor | None, args: tuple[Any, ...]) -> Any:
    key = (
        op,
        _C.get_default_dtype(),
        None if target is None else layout_of(target),
        *map(_key, args),
    )
    try:
        found = _plans[key]
    except KeyError:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        found = _plans[key] = _planned(op, target, args)
    if found is None:
        return NotImplemented
    plan, like = found
    result = _C.empty(like.shape, like.stride(), like.dtype, CUDA) if target is None else target
    plan.run([result, *[value for value in args if _is_on_device(value)]])
    return result


def _tune(op: Op) -> None:
    tuned(op, on=CUDA)(lambda *args: _run(op, None, args))
    tuned_in_place(op, on=CUDA)(lambda target, *args: _run(op, target, args))


for _op in ELEMENTWISE:
    _tune(_op)


def _fill_progression(target: Tensor, start: float, step: float) -> None:
    formula = Formula()
    formula.output(
        target.dtype, f"{formula.constant(start)} + (place.index + lane) * {formula.constant(step)}"
    )
    if target.numel():
        Plan(formula, [target]).run([target])


ranges.PROGRESSION_FILLS[CUDA] = _fill_progression
