"""Assertions and inputs for tests of numerical code."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy

import penlight
from penlight import Tensor
from penlight._core.value_types import DeviceLike, Ints
from penlight._names import discovery as _discovery

__all__ = ["assert_allclose", "assert_close", "make_tensor"]

# The relative and absolute tolerance of each inexact dtype. Other dtypes must be equal.
_TOLERANCES = {
    penlight.float16: (1e-3, 1e-5),
    penlight.bfloat16: (1.6e-2, 1e-5),
    penlight.float32: (1.3e-6, 1e-5),
    penlight.float64: (1e-7, 1e-7),
}
_OLD_TOLERANCES = {
    penlight.float16: (1e-3, 1e-3),
    penlight.float32: (1e-4, 1e-5),
    penlight.float64: (1e-5, 1e-8),
}
_NUMBER_TYPES = {bool: penlight.bool, int: penlight.int64, float: penlight.float64, complex: penlight.cdouble}


class _Mismatch(Exception):
    """Two values differ. `path` leads to them through the containers."""

    def __init__(self, difference: str, path: str) -> None:
        super().__init__(f"{difference}\n\nThis is at {path}." if path else difference)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """The values that stand in the same places of two nests of sequences and mappings."""
    keys: Any
    if _is_sequence(actual) and _is_sequence(expected):
        if len(actual) != len(expected):
            raise _Mismatch(f"The sequence has {len(actual)} items, but {len(expected)} were expected.", path)
        keys = range(len(actual))
    elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
        if actual.keys() != expected.keys():
            missing, extra = expected.keys() - actual.keys(), actual.keys() - expected.keys()
            raise _Mismatch(f"The mapping lacks the keys {list(missing)} and has {list(extra)} extra.", path)
        keys = actual.keys()
    elif (actual is None) != (expected is None):
        raise _Mismatch(f"The value is {actual!r}, but {expected!r} was expected.", path)
    else:
        if actual is not None:
            yield actual, expected, path
        return
    for key in keys:
        yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _number(value: Any) -> Tensor | None:
    value = value.item() if isinstance(value, numpy.generic) else value
    kinds = (dtype for kind, dtype in _NUMBER_TYPES.items() if isinstance(value, kind))
    return next((penlight.tensor(value, dtype=dtype, device="cpu") for dtype in kinds), None)


def _as_tensors(actual: Any, expected: Any, allow_subclasses: bool) -> tuple[Tensor, Tensor]:
    first, second = _number(actual), _number(expected)
    if first is not None and second is not None:
        return first, second
    related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
    allowed = related if allow_subclasses else type(actual) is type(expected)
    if not (allowed and isinstance(actual, Tensor | numpy.ndarray)):
        raise TypeError(
            f"assert_close compares two tensors, two arrays or two numbers, but got {type(actual).__name__} "
            f"and {type(expected).__name__}"
        )
    if isinstance(actual, Tensor):
        return actual, expected
    return penlight.as_tensor(actual, device="cpu"), penlight.as_tensor(expected, device="cpu")


def _array(tensor: Tensor) -> Any:
    tensor = tensor if tensor.layout is penlight.strided else tensor.to_dense()
    if tensor.is_floating_point() or tensor.is_complex():
        tensor = tensor.to(penlight.complex128 if tensor.is_complex() else penlight.float64)
    plain = penlight.empty(tensor.shape, dtype=tensor.dtype, device="cpu")  # a wrapper has no memory to read
    plain.copy_(tensor.detach())
    return plain.numpy(force=True)


def _worst(name: str, errors: Any, wrong: Any, allowed: float) -> str:
    at = numpy.unravel_index(numpy.where(wrong, errors, -1).argmax(), errors.shape)
    return f"The worst {name} error is {errors[at]} at index {tuple(map(int, at))}; {allowed} is allowed."


def _compare_values(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool, path: str) -> None:
    with numpy.errstate(all="ignore"):
        # Python's integers neither wrap round nor lose digits.
        exact = actual.dtype.kind in "biu" and expected.dtype.kind in "biu"
        gap = actual.astype(object) - expected.astype(object) if exact else actual - expected
        errors, scale = numpy.asarray(abs(gap), float), abs(expected * 1.0)
        right = (actual == expected) | (numpy.isfinite(errors) & (errors <= atol + rtol * scale))
        if equal_nan:
            right |= numpy.isnan(actual) & numpy.isnan(expected)
        if right.all():
            return
        lines = [
            f"The values are not close: {(~right).sum()} of {right.size} elements differ.",
            _worst("absolute", errors, ~right, atol),
            _worst("relative", numpy.asarray(errors / scale), ~right, rtol),
        ]
    raise _Mismatch("\n".join(lines), path)


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raises AssertionError unless `|actual - expected| <= atol + rtol * |expected|` in every element.

    It takes tensors, arrays and numbers, and sequences and mappings of them. By default the tolerances follow
    the less precise dtype. `msg` replaces the message, or as a function rewrites it.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError("give both rtol and atol, or neither")
    checks = {"shape": True, "device": check_device, "dtype": check_dtype, "layout": check_layout}
    try:
        for first, second, path in _pairs(actual, expected):
            got, wanted = _as_tensors(first, second, allow_subclasses)
            aspects = [(name, getattr(got, name), getattr(wanted, name)) for name in checks if checks[name]]
            if check_stride:
                aspects.append(("stride", got.stride(), wanted.stride()))
            for name, found, needed in aspects:
                if found != needed:
                    raise _Mismatch(f"The {name} is {found}, but {needed} was expected.", path)
            if not (got.is_meta or wanted.is_meta):
                usual = max(_TOLERANCES.get(side.dtype.to_real(), (0.0, 0.0)) for side in (got, wanted))
                bounds = usual if rtol is None or atol is None else (rtol, atol)
                _compare_values(_array(got), _array(wanted), *bounds, equal_nan, path)
    except _Mismatch as mismatch:
        text = str(mismatch)
        raise AssertionError(text if msg is None else msg(text) if callable(msg) else msg) from None


def assert_allclose(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    msg: str = "",
) -> None:
    """The deprecated forerunner of `assert_close`. Its tolerances are wider, and dtypes may differ."""
    __tracebackhide__ = True
    actual = penlight.as_tensor(actual)
    expected = penlight.as_tensor(expected, dtype=None if isinstance(expected, Tensor) else actual.dtype)
    if rtol is None and atol is None:
        rtol, atol = max(_OLD_TOLERANCES.get(side.dtype, (0.0, 0.0)) for side in (actual, expected))
    assert_close(
        actual, expected, rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=False, msg=msg or None
    )


def _interval(dtype: penlight.dtype, low: float | None, high: float | None) -> tuple[float, float]:
    """The part of [low, high) that the dtype holds."""
    least: float
    most: float
    inexact = dtype.is_floating_point or dtype.is_complex
    if inexact:
        least, most = penlight.finfo(dtype).min, penlight.finfo(dtype).max
    elif dtype is penlight.bool:
        least, most = 0, 2
    else:
        least, most = penlight.iinfo(dtype).min, min(penlight.iinfo(dtype).max + 1, 2**63 - 1)
    low = max(-9, least) if low is None else low
    high = min(9 if inexact else 10, most) if high is None else high
    if not (low < high and low < most and high > least):
        raise ValueError(f"make_tensor: the interval [{low}, {high}) has no values of {dtype}")
    low, high = max(low, least), min(high, most)
    return (low, high) if inexact else (math.ceil(low), math.ceil(high))


def make_tensor(
    *shape: int | Ints,
    dtype: penlight.dtype,
    device: DeviceLike,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: penlight.memory_format | None = None,
) -> Tensor:
    """Uniform numbers from [`low`, `high`), by default from -9 to 9 as far as the dtype goes.

    `noncontiguous` leaves gaps between the elements. `exclude_zero` puts the least positive number for zero.
    """
    inexact = dtype.is_floating_point or dtype.is_complex
    if requires_grad and not inexact:
        raise ValueError(f"make_tensor: a tensor of {dtype} cannot require gradients")
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor takes noncontiguous or memory_format, but not both")
    size = list(penlight.empty(*shape or [()], device="meta").shape)
    step = 2 if noncontiguous and math.prod(size) > 1 else 1
    wider = [*size[:-1], size[-1] * step] if size else size
    result = penlight.empty(wider, dtype=dtype, device=device, memory_format=memory_format)
    low, high = _interval(dtype, low, high)
    if inexact:  # by halves, because the whole width may be more than the dtype holds
        result.uniform_(low / 2, high / 2).mul_(2)
    else:
        result.random_(low, high)
    if exclude_zero:
        result.masked_fill_(result == 0, penlight.finfo(dtype).tiny if inexact else 1)
    return (result[..., 1::2].detach() if step == 2 else result).requires_grad_(requires_grad)


_discovery.explain_gaps(__name__)
