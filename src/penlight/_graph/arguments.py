"""Matches a call to an op's parameters, as the dispatcher does, but leaves symbolic sizes symbolic."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from penlight import _C
from penlight._core.pytree import SUPPORTED_NODES, NodeDef, leaves_of, map_leaves
from penlight._core.tensor import Tensor
from penlight._core.value_types import Size, SymbolicNumber
from penlight._dispatch import signature

_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}


def _rebuilt(items: Any, like: Any) -> Any:
    if all(map(operator.is_, items, like)):
        return like
    if type(like) is Size and all(isinstance(item, int) for item in items):
        return Size(items)
    return getattr(like, "_make", list if type(like) is list else tuple)(items)


_SEQUENCE = NodeDef(lambda items: (list(items), items), _rebuilt)
_SLICE = NodeDef(lambda part: ([part.start, part.stop, part.step], None), lambda ends, _: slice(*ends))


def _node_of(value: Any) -> NodeDef | None:
    """A symbolic size can also be in a `Size` or a slice."""
    if isinstance(value, tuple | list):
        return _SEQUENCE
    return SUPPORTED_NODES[dict] if isinstance(value, dict) else _SLICE if isinstance(value, slice) else None


# For the arguments or the results of an op.
mapped = partial(map_leaves, object, node_of=_node_of)
leaves = partial(leaves_of, object, node_of=_node_of)
tensors = partial(leaves_of, Tensor, node_of=_node_of)


@cache
def _described(op: _C.Op) -> tuple[list[tuple[Any, ...]] | None, int, int]:
    return signature.describe(op.definition, skip=op.is_primitive)


def defaults_of(op: _C.Op) -> dict[str, Any]:
    return {name: default[0] for name, _, _, *default in _described(op)[0] or () if default}


def is_open(op: _C.Op) -> bool:
    """Whether it has `*args` or `**kwargs`, and so gets its arguments as they were written."""
    return _described(op)[0] is None


def is_matched(op: _C.Op, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Whether `bound` has given each parameter a value."""
    return not is_open(op) and len(args) + len(kwargs) == len(op.parameters)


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
    if accepts == signature.BOOL and isinstance(value, int):
        return bool(value)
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
