"""A call's arguments, by the names of the parameters that take them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def _bound(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> inspect.BoundArguments:
    try:
        signature = inspect.signature(getattr(function, "forward", function))
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *args, **kwargs: None)
    return signature.bind(*args, **kwargs)


def by_name(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """In the parameters' order. `*args` holds a tuple, and `**kwargs` a dict."""
    return dict(_bound(function, args, kwargs).arguments)


def spread_out(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    values: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Each argument under a name of its own. With `values`, which is like `by_name`'s, the parts of that."""
    bound = _bound(function, args, kwargs)
    named: dict[str, Any] = {}
    for name, given in bound.arguments.items():
        kind, value = bound.signature.parameters[name].kind, given if values is None else values.get(name)
        if kind is inspect.Parameter.VAR_POSITIONAL:
            named |= {f"{name}_{at}": item for at, item in enumerate(value or ())}
        else:
            named |= (value or {}) if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
    return named
