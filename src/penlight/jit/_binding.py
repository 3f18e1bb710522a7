"""Chooses the function for a call of an op. A call site does so once, since its types never change."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import penlight
from penlight import Tensor
from penlight._aten.overloads import OpOverload, OpOverloadPacket, namespace
from penlight._aten.schema import Argument, _fits
from penlight._aten.table import _SCALED, AtenOverload
from penlight.jit._machine import pure
from penlight.jit._plain_ops import ON_LISTS, PLAIN
from penlight.jit._program import named_tuple
from penlight.jit._tensor_ops import ONLY_IN_SCRIPTS, PRIM, converted, shortcut
from penlight.jit._values import NUMBERED, NUMBERS, Instance, from_number

Function = Callable[..., Any]
_MOVING: Any = object()  # stands for a value that differs from call to call
_NUMBER_TYPES = ("int", "SymInt", "float", "Scalar")
# Their results follow from their arguments alone, and they change none.
_PURE = {"NumToTensor", "dtype", "device", "Int", "len", "add", "sub", "mul", "div", "floordiv", "remainder"}
_PURE |= {"neg", "pow", "sqrt", "floor", "ceil", "min", "max", "eq", "ne", "lt", "le", "gt", "ge"}
_SIZES = ("size", "dim", "numel", "len")  # any other number can follow from more than a tape assumes
_PATH_WORDS = ("file", "path", "uri")


class Plan(NamedTuple):
    """The function takes the first `taken` arguments. Unless it `is_final`, the next call chooses again."""

    function: Function
    taken: int
    is_final: bool = True
    as_node: Function | None = None  # see Step


def pure_plan(function: Function, taken: int) -> Plan:
    return Plan(function, taken, True, pure(function, taken))


def _touches_files(overload: OpOverload) -> bool:
    names = [overload._opname, *(each.name for each in overload._schema.arguments if "str" in each.type)]
    return any(word in name.lower() for name in names for word in _PATH_WORDS)


def overloads_of(space: str, name: str) -> list[OpOverload]:
    """Those that a file may call."""
    packet: OpOverloadPacket | None = namespace(space)._find(name)
    return [each for each in packet.op_overloads() if not _touches_files(each)] if packet else []


def exists(space: str, name: str) -> bool:
    if space == "prim":
        return name in PRIM or name in PLAIN
    return (space == "aten" and (name in PLAIN or name in ONLY_IN_SCRIPTS)) or bool(overloads_of(space, name))


def _suits(kind: str, value: Any, loosely: bool) -> bool:
    """Stricter than Python's calls of an op, where an int is a bool and the reverse."""
    base = kind.removesuffix("?")
    if value is None:
        return base != kind
    if base in NUMBERED:
        return type(value) is int
    if isinstance(value, Tensor) and base in _NUMBER_TYPES:
        return loosely
    if not loosely and base != "Scalar" and (type(value) is bool) != base.startswith("bool"):
        return isinstance(value, list | tuple) and _fits(kind, value)
    return _fits(kind, value)


def _converter(kind: str, value: Any) -> Function | None:
    base = kind.removesuffix("?")
    if base in NUMBERED:
        return partial(from_number, base)
    if isinstance(value, Tensor) and base in _NUMBER_TYPES:
        return Tensor.item if base == "Scalar" else float if base == "float" else int
    return None


def _places(overload: OpOverload, args: Sequence[Any], keywords: Sequence[str]) -> dict[str, Any] | None:
    """Where each parameter's value is among the arguments. A last list can be given item by item."""
    positional, count = overload._schema.positional, len(args) - len(keywords)
    places: dict[str, Any] = {each.name: at for each, at in zip(positional, range(count))}
    last = len(positional) - 1
    if (
        0 <= last < count
        and positional[last].type.endswith("[]")
        and not isinstance(args[last], list | tuple)
    ):
        places[positional[last].name] = slice(last, count)
    elif count > len(positional):
        return None
    names = {each.name for each in overload._schema.arguments}
    for at, name in enumerate(keywords, count):
        name = "self" if name == "input" and name not in names else name
        if name in places or name not in names:
            return None
        places[name] = at
    return places


def _takes(overload: OpOverload, places: Mapping[str, Any], args: Sequence[Any], loosely: bool) -> bool:
    def takes(parameter: Argument) -> bool:
        if parameter.name not in places:
            return parameter.has_default_value()
        value = args[places[parameter.name]]
        if loosely and overload.numbers_are_tensors and parameter.type == "Tensor":
            return isinstance(value, Tensor | int | float | complex)
        return _suits(parameter.type, value, loosely)

    return all(map(takes, overload._schema.arguments))


def could_take(space: str, name: str, count: int, keywords: Sequence[str]) -> bool:
    """Whether some overload takes so many arguments, with these keywords, whatever their types."""
    if space in ("aten", "prim") and (name in PLAIN or name in ONLY_IN_SCRIPTS or name in (*PRIM, "to")):
        return True
    return any(
        all(each.name in places or each.has_default_value() for each in overload._schema.arguments)
        for overload in overloads_of(space, name)
        if (places := _places(overload, [0] * count, keywords)) is not None
    )


def _finisher(overload: OpOverload) -> Function | None:
    results = overload._schema.returns
    if len(results) > 1:
        if not all(each.name for each in results):
            return None
        kind = named_tuple(overload._opname, tuple(each.name for each in results))
        return lambda parts: kind(*parts)
    if not results:
        return lambda result: None
    return list if results[0].type.endswith("]") else NUMBERS.get if results[0].type in NUMBERED else None


def _direct(overload: OpOverload, values: dict[str, Any], plain: int) -> Plan | None:
    """A call of the op's own function. The first `plain` arguments need no conversion."""
    if not isinstance(overload, AtenOverload) or not overload.is_cast or overload.outs:
        return None
    args, options = overload._schema.spelt(values, short=not overload.is_own)
    if options.get("layout") is penlight.strided:
        del options["layout"]
    count = min(plain, len(args))
    tail = args[count:]
    if any(value is _MOVING for value in (*tail, *options.values())):
        return None
    if overload._opname in _SCALED and len(args) > 2:
        return None
    function = partial(overload.function, **options) if options else overload.function
    return Plan((lambda *head: function(*head, *tail)) if tail else function, count)


def _plan_for(overload: OpOverload, places: Mapping[str, Any], args: Sequence[Any], fixed: Any) -> Plan:
    values, moving, plain = {}, [], 0
    for position, parameter in enumerate(overload._schema.arguments):
        name, at = parameter.name, places.get(parameter.name)
        if at is None:
            values[name] = parameter.default
            continue
        convert = list if isinstance(at, slice) else _converter(parameter.type, args[at])
        plain += at == position == plain and not parameter.kwarg_only and not convert
        if all(each in fixed for each in (range(len(args))[at] if isinstance(at, slice) else [at])):
            values[name] = convert(args[at]) if convert else args[at]
        else:
            values[name] = _MOVING
            moving.append((name, at, convert))

    def general(*args: Any) -> Any:
        given = values.copy()
        for name, at, convert in moving:
            given[name] = convert(args[at]) if convert else args[at]
        return overload.run(given if isinstance(overload, AtenOverload) else overload.bind((), given))

    def as_node(operands: Sequence[Any]) -> Any:
        return overload, *overload._schema.spelt(values | {name: operands[at] for name, at, _ in moving})

    function, count, *_ = _direct(overload, values, plain) or Plan(general, len(args))
    finish = _finisher(overload)
    is_as_it_is = all(convert in (None, list) for *_, convert in moving)
    gives_tensors = all(each.type.startswith("Tensor") for each in overload._schema.returns)
    can_repeat = (
        is_as_it_is and overload.namespace == "aten" and (gives_tensors or overload._opname in _SIZES)
    )
    return Plan(
        (lambda *args: finish(function(*args))) if finish else function,
        count,
        True,
        as_node if can_repeat else None,
    )


def with_keywords(function: Function, count: int, keywords: Sequence[str]) -> Plan:
    if not keywords:
        return Plan(function, count)
    split = count - len(keywords)
    return Plan(lambda *args: function(*args[:split], **dict(zip(keywords, args[split:]))), count)


def is_about_tensors(args: Sequence[Any]) -> bool:
    return not isinstance(args[0], list | dict | str | tuple) and any(isinstance(x, Tensor) for x in args)


def plan(
    space: str, name: str, args: Sequence[Any], keywords: Sequence[str], fixed: Mapping[int, Any]
) -> Plan:
    """The last arguments are for the `keywords`. Those in `fixed`, by position, never change."""
    if space == "prim":
        if name in PRIM:
            is_pure = name in _PURE and not keywords
            return (
                pure_plan(PRIM[name], len(args))
                if is_pure
                else with_keywords(PRIM[name], len(args), keywords)
            )
        space = "aten"
    overloads = overloads_of(space, name)
    if space == "aten":
        if name in ONLY_IN_SCRIPTS:
            return with_keywords(ONLY_IN_SCRIPTS[name], len(args), keywords)
        if name in ON_LISTS and {*map(type, args)} in ({list}, {list, tuple}):
            return Plan(ON_LISTS[name], len(args))
        if name in PLAIN and not (overloads and args and is_about_tensors(args)):
            if name in _PURE and not keywords and not any(isinstance(each, Instance) for each in args):
                return pure_plan(PLAIN[name], len(args))
            return with_keywords(PLAIN[name], len(args), keywords)
        if not keywords and (found := shortcut(name, args, fixed)):
            return pure_plan(*found)
    if not overloads:
        raise NotImplementedError(f"the code calls {space}::{name}, which penlight lacks or no file may call")
    # A None or an empty list does not show its type, so a later value may suit another overload.
    is_open = any(at not in fixed and (x is None or (type(x) is list and not x)) for at, x in enumerate(args))
    is_final = not is_open or len({id(getattr(each, "function", each)) for each in overloads}) == 1
    for loosely in (False, True):
        for overload in overloads:
            places = _places(overload, args, keywords)
            if places is not None and _takes(overload, places, args, loosely):
                chosen = _plan_for(overload, places, args, fixed)
                return chosen._replace(is_final=is_final, as_node=None) if is_open else chosen
        if name == "to" and space == "aten" and args and isinstance(args[0], Tensor):
            return with_keywords(converted, len(args), keywords)
    given = ", ".join(type(each).__name__ for each in args)
    schemas = "".join(f"\n  {each._schema}" for each in overloads)
    raise RuntimeError(
        f"no overload of {space}::{name} takes ({given}), with keywords {[*keywords]}:{schemas}"
    )
