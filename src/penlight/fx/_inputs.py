"""Makes the placeholders of a traced function, and the arguments to call it with."""

from __future__ import annotations

import inspect
import itertools
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

import penlight
from penlight._core import pytree
from penlight._graph.codegen import _PyTreeCodeGen, _PyTreeInfo
from penlight._graph.node import has_side_effect
from penlight.fx.proxy import TracerBase

_STARS: dict[Any, str] = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}


class PHBase:
    """In `concrete_args`, marks a part that stays an input."""

    def __repr__(self) -> str:
        return "PH"


PH = PHBase()


@has_side_effect
def _assert_is_none(value: Any, msg: str) -> None:
    if value is not None:
        raise AssertionError(msg)


PHBase.__module__ = _assert_is_none.__module__ = "penlight.fx._symbolic_trace"


def annotation(function: Any, name: str) -> Any:
    """A parameter's type or the result's, or None. Of those written as text, only a tensor's can be known."""
    kind = getattr(inspect.unwrap(function), "__annotations__", {}).get(name)
    if isinstance(kind, str):
        return penlight.Tensor if kind in ("Tensor", "torch.Tensor") else None
    return kind


def _with_plain_parameters(function: FunctionType) -> FunctionType:
    """A copy whose every parameter takes one value by position, so that a proxy can be its `*args`."""
    code, stars = function.__code__, inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
    count = code.co_argcount + code.co_kwonlyargcount + (code.co_flags & stars).bit_count()
    plain = code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=code.co_flags & ~stars)
    return FunctionType(plain, function.__globals__, function.__name__, None, function.__closure__)


def _fixed(tracer: TracerBase, name: str, value: Any, default: tuple[Any, ...]) -> Any:
    """The value, with a placeholder for each leaf, and a check that later calls give the same leaf."""
    serial = itertools.count(1)

    def enter(leaf: Any) -> Any:
        proxy = tracer.create_proxy("placeholder", f"{name}_{next(serial)}", default, {})
        message = f"{name} was fixed at {leaf!r} when the graph was traced, and now has another value"
        if isinstance(leaf, PHBase):
            return proxy
        if leaf is None:
            tracer.create_proxy("call_function", _assert_is_none, (proxy, message), {})
        elif type(leaf) in (bool, int, float, str):
            if leaf == leaf:  # not NaN
                tracer.create_proxy("call_function", penlight._assert, (proxy == leaf, message), {})
        else:
            warnings.warn(f"the graph cannot check that later calls give the same {name}", stacklevel=2)
        return leaf

    return pytree.tree_map(enter, value)


def make_inputs(
    tracer: TracerBase, function: Callable[..., Any], own: list[Any], concrete: Any
) -> tuple[Callable[..., Any], list[Any]]:
    """A function that takes every argument by position, and those. `own` come first, and are no inputs."""
    everything = list(inspect.signature(function).parameters.values())
    is_plain = type(function) is FunctionType and not {"__wrapped__", "__signature__"} & vars(function).keys()
    if own and (not everything or everything[0].kind in _STARS):
        return make_inputs(tracer, function.__get__(own[0]), [], concrete)
    parameters = [each for each in everything[len(own) :] if is_plain or each.kind not in _STARS]
    names = [_STARS.get(each.kind, "") + each.name for each in parameters]
    if isinstance(concrete, tuple):
        if len(concrete) != len(names):
            raise RuntimeError(f"concrete_args has {len(concrete)} values for the parameters {names}")
        concrete = dict(zip(names, concrete))
    if unknown := [name for name in concrete or () if name not in names]:
        warnings.warn(f"concrete_args names {unknown}, but the parameters are {names}", stacklevel=4)
    values, is_nested = {}, False
    for name, each in zip(names, parameters):
        default = () if each.default is each.empty else (each.default,)
        if concrete and name in concrete:
            values[each.name] = _fixed(tracer, name, concrete[name], default)
            is_nested |= not pytree.tree_structure(concrete[name]).is_leaf()
        else:
            kind = annotation(function, each.name)
            values[each.name] = tracer.create_proxy("placeholder", name, default, {}, type_expr=kind)
    if is_nested:  # an empty *args or **kwargs has no leaf, so the graph's function does without it
        given = {name: values[each.name] for name, each in zip(names, parameters)}
        given = {name: value for name, value in given.items() if name[0] != "*" or pytree.tree_leaves(value)}
        if any(name[0] == "*" for name in given):
            raise RuntimeError("with nested concrete_args, *args and **kwargs must be fixed as () and {}")
        spec = pytree.tree_structure(list(given.values()))
        tracer.graph.set_codegen(_PyTreeCodeGen(_PyTreeInfo(list(given), spec, None)))

    def call(*args: Any) -> Any:
        given = dict(zip([each.name for each in (*everything[: len(own)], *parameters)], args))
        if is_plain:
            plain = _with_plain_parameters(function)  # type: ignore[arg-type]
            return plain(*map(given.get, plain.__code__.co_varnames[: len(given)]))
        named = {each.name: given.pop(each.name) for each in parameters if each.kind is each.KEYWORD_ONLY}
        return function(*given.values(), **named)

    return call, [*own, *values.values()]
