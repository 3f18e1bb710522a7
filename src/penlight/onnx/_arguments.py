"""Matches a call to an op's parameters, as the dispatcher does, but leaves symbolic sizes symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from penlight import _C, Tensor
from penlight._core.value_types import Size, SymbolicNumber
from penlight._dispatch import signature

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Arguments or results with `function` applied to each leaf."""
    if isinstance(value, tuple | list):
        items = [mapped(function, item) for item in value]
        if all(map(operator.is_, items, value)):
            return value
        return getattr(value, "_make", type(value) if type(value) in (list, Size) else tuple)(items)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(lambda leaf: found.append(leaf) or leaf, value)  # type: ignore[func-returns-value]
    return found


def tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def is_primitive(op: _C.Op) -> bool:
    return op.parameters != signature.parameter_names(op.definition)


@cache
def _described(op: _C.Op) -> tuple[list[tuple[Any, ...]] | None, int, int]:
    return signature.describe(op.definition, skip=is_primitive(op))


def _conformed(value: Any, accepts: int, number_of: Callable[[Tensor], Any]) -> Any:
    def number(item: Any) -> Any:
        if isinstance(item, Tensor):
            return number_of(item) if item.numel() == 1 else item
        return item.item() if getattr(item, "shape", None) == () else item

    if isinstance(value, list | tuple):
        if accepts & signature.INTS and not (accepts & signature.TENSORS and tensors(value)):
            return tuple(map(number, value))
        return tuple(value) if accepts & (signature.TENSORS | signature.OPTIONAL_TENSORS) else value
    if isinstance(value, Tensor) and accepts & signature.TENSOR:
        return value
    if accepts & (signature.NUMBER | signature.INTS):
        value = number(value)
    spreads = accepts & signature.INTS and not accepts & signature.NUMBER
    return (value,) if spreads and isinstance(value, int | SymbolicNumber) else value


def bound(
    op: _C.Op, args: Sequence[Any], kwargs: dict[str, Any], number_of: Callable[[Tensor], Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Every argument, by position unless it can only be named. A call that does not fit stays as it is."""
    parameters, positional, gathers = _described(op)
    if parameters is None or (len(args) > positional and gathers < 0):
        return tuple(args), kwargs
    names = [parameter[0] for parameter in parameters]
    given = dict(zip(names, args if len(args) <= positional else (*args[:gathers], tuple(args[gathers:]))))
    for name, value in kwargs.items():
        name = name if name in names else _SYNONYMS.get(name, name)
        if name in given or name not in names:
            return tuple(args), kwargs
        given[name] = value
    if any(name not in given and not default for name, _, _, *default in parameters):
        return tuple(args), kwargs
    values = [
        _conformed(given[name], accepts, number_of) if name in given else default[0]
        for name, _, accepts, *default in parameters
    ]
    return tuple(values[:positional]), dict(zip(names[positional:], values[positional:]))
