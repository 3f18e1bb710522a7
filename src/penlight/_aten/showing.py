"""What the core calls for an op that a dispatch mode or a subclass watches.

A primitive or a view is shown as the ATen overload that takes the same arguments, as what `translations.py`
makes of it, or else under its own name in the `penlight` namespace. A composite is shown as its definition,
unless it is tagged `whole`.
"""

from __future__ import annotations

from functools import cache
from inspect import Parameter, signature
from typing import Any

from penlight import _C
from penlight._aten.modes import offer
from penlight._aten.overloads import OpOverload, OpOverloadPacket, namespace
from penlight._aten.schema import FunctionSchema
from penlight._aten.table import aten
from penlight._aten.translations import TRANSLATIONS, WRITES, shown
from penlight._core.grad_mode import no_grad
from penlight._core.tensor import Tensor
from penlight._dispatch.levels import will_differentiate
from penlight._dispatch.registry import EXPORTS, OPS, Op

_SYNONYMS = {"self": "input", "dims": "dim", "s": "value"}


class _OwnOverload(OpOverload):
    """One of our ops that ATen has no name for."""

    def __init__(self, op: Op, packet: OpOverloadPacket, in_place: bool) -> None:
        writes, is_view = in_place or "writes" in op.facts.tags, not (op.is_primitive or op.is_composite)
        kinds = ["Any"] * len(op.parameters)
        if writes or is_view:
            kinds[0] = "Any(a!)" if writes else "Any(a)"
        parameters = ", ".join(f"{kind} {name}" for kind, name in zip(kinds, op.parameters))
        super().__init__(FunctionSchema(f"{packet.__name__}({parameters}) -> Any", "penlight"), packet)
        self.op, self.in_place = op, in_place

    def run(self, values: dict[str, Any]) -> Any:
        return (self.op.in_place if self.in_place else self.op)(**values)


@cache
def own_overload(op: Op, in_place: bool) -> OpOverload:
    packet = OpOverloadPacket("penlight", op.unique_name + "_" * in_place)
    overload = packet._overloads["default"] = _OwnOverload(op, packet, in_place)
    namespace("penlight")._packets.setdefault(packet.__name__, packet)
    return overload


@cache
def _candidates(op: Op, in_place: bool) -> list[Any]:
    """The overloads that run this very op, the plainest first."""
    suffix = "_" * in_place
    for space, prefix in (("torch", ""), ("Tensor", ""), ("functional", ""), ("special", "special_")):
        if EXPORTS[space].get(op.__name__) is op and (packet := aten._find(prefix + op.__name__ + suffix)):
            found: list[Any] = sorted(
                packet._overloads.values(), key=lambda each: len(each._schema.arguments)
            )
            return [
                each
                for each in found
                if getattr(each.function, "function_form", None) is op and not each.outs
            ]
    return []


@cache
def _defaults(op: Op) -> dict[str, Any]:
    return {name: parameter.default for name, parameter in signature(op).parameters.items()}


def _as_aten(op: Op, given: dict[str, Any], in_place: bool = False) -> Any:
    """Shows the call as the first overload that can say all of it."""
    defaults = _defaults(op)
    changed = {
        name
        for name, value in given.items()
        if defaults[name] is Parameter.empty or isinstance(value, Tensor) or value != defaults[name]
    }
    for overload in _candidates(op, in_place):
        values, said = {}, set()
        for argument in overload._schema.arguments:
            name = argument.name if argument.name in given else _SYNONYMS.get(argument.name, "")
            if name in given and (name in changed or not argument.has_default_value()):
                value = given[name]
                if isinstance(value, tuple):
                    value = value[0] if len(value) == 1 and argument.type in ("int", "int?") else list(value)
                values[argument.name] = value
                said.add(name)
        if changed <= said:
            try:
                bound = overload.bind((), values)
            except RuntimeError:
                continue
            return offer(overload, *overload._schema.spelt(bound))
    return NotImplemented


def _show(op: Op, args: tuple[Any, ...], in_place: bool) -> Any:
    translation = (WRITES if in_place else TRANSLATIONS).get(op)
    with no_grad():
        result = translation(*args) if translation else _as_aten(op, dict(zip(op.parameters, args)), in_place)
        return offer(own_overload(op, in_place), args, {}) if result is NotImplemented else result


def _fresh(result: Any, args: tuple[Any, ...], is_view: bool) -> Any:
    """The result as tensors that autograd can give a history, without touching any that exist already."""
    if isinstance(result, list | tuple):
        return tuple(_fresh(item, args, is_view) for item in result)
    if not isinstance(result, Tensor):
        return result
    inputs = (item for arg in args for item in (arg if isinstance(arg, tuple) else (arg,)))
    has_past = result.requires_grad if result._base is None else not is_view or result.grad_fn is not None
    if not has_past and not any(result is each for each in inputs):
        return result
    # Watchers see the alias made, so that they can follow the value.
    with no_grad():
        alias = shown(aten.detach.default, result)
    return _C.detach(alias) if alias is result or alias.requires_grad or alias._base is not None else alias


def show(op: Op, args: tuple[Any, ...]) -> Any:
    return _fresh(_show(op, args, False), args, not op.is_primitive)


def show_write(op: Op, target: Tensor, args: tuple[Any, ...]) -> None:
    _show(op, (target, *args[1:]), True)


def _show_whole(op: Op, args: tuple[Any, ...]) -> Any:
    given = dict(zip(op.parameters, args))
    given.pop("requires_grad", None)
    if op is OPS["arange"] and given["end"] is None:  # its one number is the end
        given["start"], given["end"] = 0, given["start"]
    with no_grad():
        result = TRANSLATIONS[op](*args) if op in TRANSLATIONS else _as_aten(op, given)
        if result is not NotImplemented:
            return result
        return offer(own_overload(op, False), tuple(given.get(name, False) for name in op.parameters), {})


def show_composite(op: Op, args: tuple[Any, ...]) -> Any:
    if "whole" in op.facts.tags:
        result = _fresh(_show_whole(op, args), args, False)
        return result.requires_grad_() if dict(zip(op.parameters, args)).get("requires_grad") else result
    if "reshapes" in op.facts.tags:
        if any(map(_C.dispatches, args)):
            raise NotImplementedError(f"{op.__name__} does not take a subclass with __torch_dispatch__")
        # With gradients, the definition records the change or refuses it.
        if not any(isinstance(each, Tensor) and will_differentiate(each) for each in args):
            _show_whole(op, args)
            return args[0]
    return _C.call_definition(op, args)


def show_item(tensor: Tensor) -> Any:
    return shown(aten._local_scalar_dense.default, tensor)
