"""Matches the arguments of a node to the parameters of what it calls."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from penlight import _C
from penlight._aten.overloads import OpOverload, OpOverloadPacket
from penlight._dispatch.registry import signature_of
from penlight._graph.names import follow


class ArgsKwargsPair(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _signature(target: Callable[..., Any]) -> inspect.Signature | None:
    if isinstance(target, OpOverloadPacket):
        overloads = target.op_overloads()
        return _signature(overloads[0]) if len(overloads) == 1 else None
    if isinstance(target, OpOverload):
        make = inspect.Parameter
        parameters = [
            make(
                {"self": "input", "from": "from_"}.get(argument.name, argument.name),
                make.KEYWORD_ONLY if argument.kwarg_only else make.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else make.empty,
            )
            for argument in target._schema.arguments
        ]
        return inspect.Signature(parameters, __validate_parameters__=False)
    try:
        return signature_of(target) if isinstance(target, _C.Op) else inspect.signature(target)
    except ValueError:  # a built-in function that states none
        return None


def normalize_function(
    target: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    arg_types: Any = None,
    kwarg_types: Any = None,
    normalize_to_only_use_kwargs: bool = False,
) -> ArgsKwargsPair | None:
    """The call with each default given by name, or None if the arguments fit no signature with fixed names.

    The types are not needed, since a function here has one signature.
    """
    signature = _signature(target)
    if signature is None or any(
        each.kind not in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
        for each in signature.parameters.values()
    ):
        return None
    try:
        bound = signature.bind(*args, **(kwargs or {}))
    except TypeError:
        return None
    bound.apply_defaults()
    kept = 0 if normalize_to_only_use_kwargs else len(args)
    return ArgsKwargsPair(tuple(args[:kept]), dict(list(bound.arguments.items())[kept:]))


def normalize_module(
    root: Any,
    target: str,
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    normalize_to_only_use_kwargs: bool = False,
) -> ArgsKwargsPair | None:
    """`normalize_function` for the `forward` of the module at the path `target`."""
    try:
        forward = follow(root, target).forward
    except AttributeError:
        raise RuntimeError(f"{type(root).__name__} has no module {target!r}") from None
    return normalize_function(forward, args, kwargs, None, None, normalize_to_only_use_kwargs)
