"""Factories whose elements follow from their positions."""

from __future__ import annotations

import math
from collections.abc import Callable

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import dtype, kind_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import DeviceLike, Number, device, layout
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.levels import has_tangent
from penlight._dispatch.registry import Op
from penlight._dispatch.rules import check_fill, floating, require_kind
from penlight._ops.creation.factories import allocate, finish

# How a device fills a range by itself, with no copy from the host to wait for.
PROGRESSION_FILLS: dict[device, Callable[[Tensor, float, float], None]] = {}


def _reals(count: int, start: float, step: float, wanted: dtype, last: float | None = None) -> Tensor:
    """`start + index * step` in float64, and rounded at once if float32 is `wanted`."""
    kind = wanted if wanted is dtypes.float32 else dtypes.float64
    return _C.real_progression(count, start, step, last, kind)


def _placed(values: Tensor, result: Tensor) -> Tensor:
    """New values from the CPU, in the dtype and on the device of the blank `result`."""
    if values.dtype is result.dtype and result.is_cpu and not result.is_pinned():
        return values
    _C.assign(result, None, values)
    return result


def _count_steps(start: float, end: float, step: float) -> int:
    if step == 0 or not all(map(math.isfinite, (start, end))) or math.isnan(step):
        raise RuntimeError(f"arange needs finite bounds and a step that is not 0, but got {start, end, step}")
    if (end < start and step > 0) or (end > start and step < 0):
        raise RuntimeError(f"arange: steps of {step} lead away from {end}, starting at {start}")
    whole = all(isinstance(value, int) for value in (start, end, step))
    count = -((start - end) // step) if whole else (end - start) / step
    if count >= 2**63:
        raise RuntimeError(f"arange: there are too many steps of {step} from {start} to {end}")
    return math.ceil(count)


def _stepped(result: Tensor, start: float, step: float) -> Tensor:
    require_kind("a range", result.dtype, "int float")
    if result.is_meta:
        return result
    kind = float if result.is_floating_point() else int
    if fill := PROGRESSION_FILLS.get(result.device):
        fill(result, kind(start), kind(step))
        return result
    if kind is int:
        return _placed(_C.integer_progression(len(result), int(start), int(step)), result)
    return _placed(_reals(len(result), float(start), float(step), result.dtype), result)


@composite("torch", tags="whole")
def arange(
    start: float | None = None,
    end: float | None = None,
    step: float = 1,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """The numbers from `start` up to, but not including, `end`. One bound alone is the end."""
    if end is None:
        start, end = 0, start
    if end is None:
        raise TypeError("arange() needs the argument 'end'")
    start = 0 if start is None else start
    if dtype is None:
        whole = isinstance(start, int) and isinstance(end, int) and isinstance(step, int)
        dtype = dtypes.int64 if whole else _C.get_default_dtype()
    count = _count_steps(start, end, step)
    if dtype in (dtypes.int64, int):  # for this type alone, PyTorch counts with the numbers cut to integers
        if not int(step):
            raise ValueError(f"arange: a step of {step} is 0 in {dtype}; use a floating-point dtype")
        count = _count_steps(int(start), int(end), int(step))
    return finish(_stepped(allocate((count,), dtype, layout, device, pin_memory), start, step), requires_grad)


@named(
    "range",
    "Like `arange`, but with `end` included, and of the default dtype. It is deprecated.",
    "torch",
    tags="whole",
)
def _closed_range(
    start: float,
    end: float,
    step: float = 1,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    _count_steps(start, end, step)
    result = allocate((int((end - start) / step) + 1,), dtype, layout, device, pin_memory)
    return finish(_stepped(result, start, step), requires_grad)


def _bound(name: str, value: Operand) -> Number:
    if not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise RuntimeError(f"{name}: a bound is a number or a 0-d tensor, not of shape {tuple(value.shape)}")
    if has_tangent(value):
        raise NotImplementedError(f"{name} has no derivative for its bounds; detach() them")
    return value.item()


def _evenly_spaced(start: float, end: float, steps: int, wanted: dtype) -> Tensor:
    step = (end - start) / (steps - 1) if steps > 1 else 0.0
    return _reals(steps, float(start), step, wanted, float(end))


def _spaced(
    name: str,
    start: Operand,
    end: Operand,
    steps: int,
    base: float | None,
    dtype: dtype | None,
    *placement: layout | DeviceLike | bool | None,
) -> Tensor:
    first, last = _bound(name, start), _bound(name, end)
    if steps < 0:
        raise RuntimeError(f"{name} needs 0 or more steps, but got {steps}")
    natural = floating(_C.result_type([first, last]))
    result = allocate((steps,), dtype or natural, *placement)  # type: ignore[arg-type]
    if natural.is_complex and not result.is_complex():
        raise RuntimeError(f"{name}: complex bounds cannot give a result of {result.dtype}")
    require_kind(name, result.dtype, "int float complex")
    for bound in (first, last) if base is None else ():
        check_fill(bound, result.dtype)
    if result.is_meta:
        return result
    if kind_of(result.dtype) == "int":
        first, last = int(first.real), int(last.real)
    values = _evenly_spaced(first.real, last.real, steps, result.dtype if base is None else dtypes.float64)
    if result.is_complex():
        values = values + _evenly_spaced(first.imag, last.imag, steps, dtypes.float64) * 1j
    return _placed(values if base is None else base**values, result)


@composite("torch", tags="whole")
def linspace(
    start: Operand,
    end: Operand,
    steps: int,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """`steps` evenly spaced numbers from `start` to `end`, both included."""
    result = _spaced("linspace", start, end, steps, None, dtype, layout, device, pin_memory)
    return finish(result, requires_grad)


@composite("torch", tags="whole")
def logspace(
    start: Operand,
    end: Operand,
    steps: int,
    base: float = 10.0,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """`base` to the power of `steps` evenly spaced numbers from `start` to `end`."""
    result = _spaced("logspace", start, end, steps, base, dtype, layout, device, pin_memory)
    return finish(result, requires_grad)


@composite("torch", tags="whole")
def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: dtype | None = None,
    layout: layout | None = None,
    device: DeviceLike | None = None,
    requires_grad: bool = False,
    pin_memory: bool | None = False,
) -> Tensor:
    """An `n` by `m` matrix with ones on the diagonal and zeros elsewhere."""
    m = n if m is None else m
    result = finish(allocate((n, m), dtype, layout, device, pin_memory), False, 0)
    _C.assign(result.as_strided((min(n, m),), (m + 1,)), None, 1)
    return finish(result, requires_grad)


def _count_below(row: int, col: int, diagonal: int) -> int:
    """The number of a matrix's elements on or below a diagonal."""

    def with_no_last_column(shift: int) -> int:
        first, last = max(shift, 0), max(shift + row, 0)
        return (last * (last + 1) - first * (first + 1)) // 2

    return with_no_last_column(diagonal) - with_no_last_column(diagonal - col)


def _triangle_indices(
    row: int, col: int, offset: int, upper: bool, dtype: dtype | None, *placement: object
) -> Tensor:
    if row < 0 or col < 0:
        raise RuntimeError(f"a matrix cannot have {row} rows and {col} columns")
    count = row * col - _count_below(row, col, offset - 1) if upper else _count_below(row, col, offset)
    if count >= 2**63:
        raise RuntimeError(f"the triangle has {count} elements, which is too many for a tensor")
    result = allocate((2, count), dtype or dtypes.int64, *placement)  # type: ignore[arg-type]
    if not count or result.is_meta:
        return result
    offset = max(-row, min(offset, col))
    top, bottom = (0, min(row, col - offset)) if upper else (max(-offset, 0), row)  # no other row has any
    diagonal = _C.integer_progression(bottom - top, top + offset, 1)
    firsts = diagonal.clamp(min=0) if upper else diagonal * 0
    lengths = col - firsts if upper else diagonal.clamp(max=col - 1) + 1
    return _placed(_C.row_stretches(top, firsts, lengths), result)


def _define_triangle_indices(name: str, side: str) -> Op:
    @named(
        name,
        f"The rows and the columns of a matrix's elements on and {side} the diagonal `offset`.",
        "torch",
        tags="whole",
    )
    def indices(
        row: int,
        col: int,
        offset: int = 0,
        *,
        dtype: dtype | None = None,
        layout: layout | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
        pin_memory: bool | None = False,
    ) -> Tensor:
        result = _triangle_indices(row, col, offset, side == "above", dtype, layout, device, pin_memory)
        return finish(result, requires_grad)

    return indices


tril_indices = _define_triangle_indices("tril_indices", "below")
triu_indices = _define_triangle_indices("triu_indices", "above")
