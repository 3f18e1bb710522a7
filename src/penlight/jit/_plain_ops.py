"""TorchScript's ops on numbers, strings, lists and dicts, by their names in ATen."""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import penlight
from penlight import Tensor
from penlight.futures import Future

_HALF = 1 << 63


def _wrapping(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Integers have 64 bits."""

    def wrapped(a: Any, b: Any) -> Any:
        result = function(a, b)
        if type(result) is int and not -_HALF <= result < _HALF:
            return (result + _HALF) % (2 * _HALF) - _HALF
        return result

    return wrapped


def _as_in_c(function: Callable[..., Any], reference: str) -> Callable[..., Any]:
    """Where Python raises, the result is the infinity or the NaN that the op on tensors gives."""

    def total(*args: Any) -> Any:
        try:
            return function(*args)
        except (ValueError, ArithmeticError):
            operands = (penlight.tensor(float(each), dtype=penlight.float64, device="cpu") for each in args)
            return getattr(penlight, reference)(*operands).item()

    return total


def text_of(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}." if value.is_integer() and abs(value) < 1e10 else f"{value:.17g}"
    if isinstance(value, list):
        return f"[{', '.join(map(text_of, value))}]"
    if isinstance(value, tuple):
        return f"({', '.join(map(text_of, value))}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{text_of(key)}: {text_of(item)}" for key, item in value.items()) + "}"
    return str(value)


def _format(template: str, *values: Any) -> str:
    """Not Python's, whose fields can read attributes."""
    *pieces, last = str.split(template, "{}")
    if len(pieces) > len(values):
        raise RuntimeError(f"the format {template!r} needs {len(pieces)} values, not {len(values)}")
    return "".join(piece + text_of(value) for piece, value in zip(pieces, values)) + last


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    def extreme(*values: Any) -> Any:
        return float(choose(values)) if {*map(type, values)} == {int, float} else choose(*values)

    return extreme


def _equal(a: Any, b: Any) -> bool:
    if a and b and isinstance(a[0], Tensor):
        return len(a) == len(b) and all(map(penlight.equal, a, b))
    return [*a] == [*b]


def _pop(container: Any, *args: Any) -> Any:
    return dict.pop(container, *args) if isinstance(container, dict) else list.pop(container, *args)


def _by_owner(name: str, *owners: type) -> Callable[..., Any]:
    methods = {owner: getattr(owner, name) for owner in owners}
    return lambda container, *args: methods[type(container)](container, *args)


def _append(items: list[Any], item: Any) -> list[Any]:
    list.append(items, item)
    return items


def _set_item(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


def _sort(items: list[Any], reverse: bool = False) -> None:
    list.sort(items, reverse=reverse)


def _with_defaults(sizes: list[int | None], defaults: list[int]) -> list[int]:
    return [old if new is None else new for new, old in zip(sizes, defaults[-len(sizes) :], strict=True)]


def _present(value: Any) -> Any:
    if value is None:
        raise RuntimeError("a value is None where the code needs one")
    return value


def ready(value: Any) -> Future:
    future: Future = Future()
    future.set_result(value)
    return future


def _warn(message: str, stacklevel: int = 2) -> None:
    warnings.warn(str(message), stacklevel=2)


_STRING_METHODS = """
    capitalize center endswith expandtabs find isalnum isalpha isdecimal isdigit isidentifier islower
    isnumeric isprintable isspace istitle isupper join ljust lower lstrip partition replace rfind rindex rjust
    rpartition rsplit rstrip split splitlines startswith strip swapcase title upper zfill
"""
_TOTAL = (
    "acos acosh asin asinh atan atanh cos cosh erf erfc exp expm1 lgamma log10 log1p sin sinh sqrt tan tanh"
)
_PARTIAL = (
    "atan2 ceil copysign degrees fabs factorial floor frexp gamma gcd isfinite isinf isnan ldexp modf radians"
)

# For a list with another, or with a tuple, which stands for one.
ON_LISTS: dict[str, Callable[..., Any]] = {
    "eq": _equal,
    "ne": lambda a, b: not _equal(a, b),
    "add": lambda a, b: [*a, *b],
}
PLAIN: dict[str, Callable[..., Any]] = {
    **{name: getattr(str, name) for name in _STRING_METHODS.split()},
    **{name: _as_in_c(getattr(math, name), name) for name in (*_TOTAL.split(), "log", "fmod", "pow")},
    **{name: getattr(math, name) for name in _PARTIAL.split()},
    **{name: _wrapping(getattr(operator, name)) for name in ("add", "sub", "mul")},
    **{
        name: getattr(operator, name)
        for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "floordiv")
    },
    **{f"__{name}__": getattr(operator, f"__{name}__") for name in ("and", "or", "xor", "rshift", "not")},
    **{name: getattr(list, name) for name in ("extend", "insert", "remove", "reverse")},
    **{name: getattr(dict, name) for name in ("get", "setdefault", "update", "popitem")},
    **{name: _by_owner(name, list, dict) for name in ("clear", "copy")},
    **{name: _by_owner(name, list, str) for name in ("index", "count")},
    **{each.__name__: each for each in (len, list, dict, sorted, sum, any, all, divmod, ord, chr, hex, bin)},
    "div": _as_in_c(operator.truediv, "div"),
    "remainder": operator.mod,
    "mathremainder": math.remainder,
    "round": lambda value: float(round(value)) if math.isfinite(value) else value,
    "min": _extreme(min),
    "max": _extreme(max),
    "__lshift__": _wrapping(lambda a, b: a << min(b, 64)),
    "__is__": operator.is_,
    "__isnot__": operator.is_not,
    "__contains__": operator.contains,
    "__getitem__": operator.getitem,
    "__range_length": lambda start, stop, step: len(range(start, stop, step)),
    "__derive_index": lambda index, start, step: start + index * step,
    "__round_to_zero_floordiv": lambda a, b: abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1),
    "add_": operator.iadd,
    "mul_": operator.imul,
    "append": _append,
    "pop": _pop,
    "sort": _sort,
    "select": operator.getitem,
    "slice": lambda items, start=None, end=None, step=1: items[start:end:step],
    "_set_item": _set_item,
    "Delete": operator.delitem,
    "keys": lambda table: list(dict.keys(table)),
    "values": lambda table: list(dict.values(table)),
    "items": lambda table: list(dict.items(table)),
    "list_with_default": _with_defaults,
    "_infer_size": lambda a, b: list(penlight.broadcast_shapes(a, b)),
    "Size": list,
    **dict.fromkeys(("Int", "IntImplicit"), int),
    **dict.fromkeys(("Float", "FloatImplicit"), float),
    "Bool": bool,
    "Complex": complex,
    "str": text_of,
    "format": _format,
    "percentFormat": lambda template, *values: str.__mod__(template, values),
    "_unwrap_optional": _present,
    "device": penlight.device,
    "wait": Future.wait,
    "warn": _warn,
    "Print": lambda *values: print(*map(text_of, values)),
}
