"""Functions that would take the example's sizes, and what stands in for them during an export.

The replacement is for the whole process, so each stand-in leaves all but symbols and traced tensors alone.
"""

from __future__ import annotations

import builtins
import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any

import penlight
from penlight import _C, Tensor
from penlight._names import upcalls
from penlight._ops.creation import from_data, legacy_types
from penlight.onnx._symbols import Symbol, hint, maximum, minimum
from penlight.onnx._traced import Traced

Function = Callable[..., Any]


def _has_symbol(values: Any) -> bool:
    return any(isinstance(value, Symbol) for value in values)


def _extreme(symbolic: Function, plain: Function) -> Function:
    def extreme(*given: Any, **options: Any) -> Any:
        if options or not given:
            return plain(*given, **options)
        numbers = given if given[1:] else tuple(given[0])
        # Of an int and a float, the sizes would decide the result's type.
        if _has_symbol(numbers) and {number.__class__ for number in numbers} in ({int}, {float}):
            return reduce(symbolic, numbers)
        return plain(*given) if given[1:] else plain(numbers)

    return extreme


def _of_numbers(symbolic: Function, plain: Function) -> Function:
    return lambda *given, **options: (symbolic if _has_symbol(given) else plain)(*given, **options)


def _length(plain: Function) -> Function:
    return lambda value: value.shape[0] if isinstance(value, Traced) and value.ndim else plain(value)


def _full(plain: Function) -> Function:
    """The core's own factory, which ops call to save the dispatcher's time."""

    def full(shape: Any, value: Any, dtype: Any, device: Any) -> Any:
        if _has_symbol((*shape, value)):
            return penlight.full(shape, value, dtype=dtype, device=device)
        return plain(shape, value, dtype, device)

    return full


def _construct(plain: Function) -> Function:
    """As in `Tensor(x.size(0), 3)`."""

    def construct(dtype: Any, *args: Any, **options: Any) -> Any:
        sizes = args[0] if len(args) == 1 and isinstance(args[0], penlight.Size) else args
        if _has_symbol(sizes):
            return penlight.zeros(sizes, dtype=dtype, **options)
        return plain(dtype, *args, **options)

    return construct


def _method(name: str, plain: Function) -> Function:
    """For a call through the class, such as `Tensor.size(x)`."""
    return lambda self, *args, **kwargs: (getattr(Traced, name) if isinstance(self, Traced) else plain)(
        self, *args, **kwargs
    )


# Each makes the stand-in from the function that it replaces.
_STAND_INS: dict[tuple[Any, str], Callable[[Function], Function]] = {
    (builtins, "len"): _length,
    (builtins, "min"): partial(_extreme, minimum),
    (builtins, "max"): partial(_extreme, maximum),
    (math, "sqrt"): partial(_of_numbers, lambda number: number**0.5),
    (math, "pow"): partial(_of_numbers, lambda base, exponent: (base * 1.0) ** exponent),
    (penlight, "sym_min"): partial(_of_numbers, minimum),
    (penlight, "sym_max"): partial(_of_numbers, maximum),
    (penlight, "sym_int"): partial(_of_numbers, math.trunc),
    (penlight, "sym_float"): partial(_of_numbers, lambda number: number * 1.0),
    (_C, "full"): _full,
    (_C, "strides_like"): lambda plain: lambda shape, *others: plain(tuple(map(hint, shape)), *others),
    (from_data, "construct"): _construct,
    (legacy_types, "construct"): _construct,
    (upcalls, "construct"): _construct,
    **{(Tensor, name): partial(_method, name) for name in ("size", "numel", "item", "tolist")},
}
_lock, _users, _undo = threading.Lock(), 0, contextlib.ExitStack()


@contextlib.contextmanager
def standing_in() -> Iterator[None]:
    global _users
    with _lock:
        plains = {} if _users else {place: getattr(*place) for place in _STAND_INS}
        for (owner, name), plain in plains.items():
            _undo.callback(
                *((setattr, owner, name, plain) if name in vars(owner) else (delattr, owner, name))
            )
            setattr(owner, name, _STAND_INS[owner, name](plain))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
