"""The `aten` namespace. schemas.txt lists its overloads, and `tools/record_schemas.py` writes that file."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

from penlight import _C
from penlight._aten.functions import own_function, public_function
from penlight._aten.overloads import OpOverload, OpOverloadPacket, autocast_only_on, namespace
from penlight._aten.schema import FunctionSchema
from penlight._aten.tags import Tag
from penlight._core.value_types import strided
from penlight._dispatch.registry import Op
from penlight._dispatch.writes import store_in_out

# Their `Tensor` parameters also take Python numbers.
_ARITHMETIC = frozenset(
    ("add", "sub", "subtract", "mul", "multiply", "div", "divide", "true_divide", "floor_divide", "copy")
)

# Their functions take `alpha` only by name.
_SCALED = frozenset(("add", "add_", "sub", "sub_", "subtract", "subtract_", "rsub"))

# Autocast has no policy for names with these in them, though it has for the ops that they are written in.
_NEVER_CAST = ("_backward", "_for_cpu")


class AtenOverload(OpOverload):
    """It calls the function that takes the schema's parameters in the same order."""

    def __init__(self, line: str, packet: OpOverloadPacket) -> None:
        text, _, tags = line.partition(" # ")
        schema = FunctionSchema(text, "aten")
        super().__init__(schema, packet)
        own = own_function(schema)
        self.function: Any = own or public_function(self._opname)
        self.is_own = own is not None
        self.is_cast = not any(part in self._opname for part in _NEVER_CAST)
        self.numbers_are_tensors = self._opname.removesuffix("_") in _ARITHMETIC
        self.outs = [argument.name for argument in schema.arguments if argument.is_out]
        self.tags = _tags({*tags.split()} ^ implied_tags(schema))

    def run(self, values: dict[str, Any]) -> Any:
        if self.is_cast or not _C.get_autocast():
            return self._run(values)
        with autocast_only_on(()):
            return self._run(values)

    def _run(self, values: dict[str, Any]) -> Any:
        args, kwargs = self._schema.spelt(values, short=not self.is_own)
        outs = tuple(kwargs.pop(name) for name in self.outs)
        if kwargs.get("layout") is strided:
            del kwargs["layout"]
        if args and self._schema.positional[len(args) - 1].name == "alpha" and self._opname in _SCALED:
            args, kwargs["alpha"] = args[:-1], args[-1]
        if not outs:
            result = self.function(*args, **kwargs)
        elif isinstance(self.function, Op):
            result = self.function(*args, **kwargs, out=outs[0] if len(outs) == 1 else outs)
        else:
            result = _store(outs, self.function(*args, **kwargs))
        if not self._schema.returns:
            return None
        if isinstance(result, tuple):
            return list(result) if len(self._schema.returns) == 1 else tuple(result)
        return result


def implied_tags(schema: FunctionSchema) -> set[str]:
    """Those that nearly always follow from a schema. The file lists only how an overload's tags differ."""
    facts = {
        "pt2_compliant_tag": True,
        "out": any(argument.is_out for argument in schema.arguments),
        "inplace": schema.name.endswith("_") and schema.is_mutable,
    }
    return {name for name, holds in facts.items() if holds}


def _tags(names: set[str]) -> list[Tag]:
    return [tag for tag in Tag if tag.name in names]


def _store(outs: tuple[Any, ...], result: Any) -> Any:
    if any(part.requires_grad for part in (result if isinstance(result, tuple) else (result,))):
        raise RuntimeError("out= records no gradients, but an argument requires them")
    return store_in_out(outs[0] if len(outs) == 1 else outs, result)


@cache
def schemas() -> dict[str, list[str]]:
    """The line of each overload, by the name of its packet."""
    found: dict[str, list[str]] = {}
    for line in Path(__file__).with_name("schemas.txt").read_text().splitlines():
        found.setdefault(line.partition("(")[0].partition(".")[0], []).append(line)
    return found


def _load(name: str) -> OpOverloadPacket | None:
    if name not in schemas():
        return None
    packet = OpOverloadPacket("aten", name)
    for text in schemas()[name]:
        overload = AtenOverload(text, packet)
        packet._overloads[overload._overloadname] = overload
    return packet


aten = namespace("aten")
aten._load = _load
