"""The objects under `ops`: a namespace holds packets, and a packet the overloads of one name."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from penlight import _C
from penlight._aten.schema import FunctionSchema
from penlight._aten.tags import Tag
from penlight._core.grad_mode import set_grad_enabled
from penlight._dispatch.facts import AUTOCAST_BITS
from penlight._dispatch.overrides import handle_torch_function, has_torch_function
from penlight._names.import_only_table import REFUSED_OPS


@contextmanager
def autocast_only_on(kinds: Iterable[str]) -> Iterator[None]:
    """A block in which autocast is off for the other kinds of device."""
    before = _C.set_autocast(_C.get_autocast() & sum(AUTOCAST_BITS[kind] for kind in kinds))
    try:
        yield
    finally:
        _C.set_autocast(before)


class Entries(dict[Any, Any]):
    """Registrations, of which the newest for a key counts. They can be withdrawn in any order."""

    def __init__(self) -> None:
        self._standing: dict[object, tuple[Any, Any]] = {}

    def enter(self, key: Any, value: Any) -> Callable[[], None]:
        """Returns the function that withdraws it."""
        ticket = object()
        self._standing[ticket], self[key] = (key, value), value

        def withdraw() -> None:
            del self._standing[ticket]
            self.update(standing := dict(self._standing.values()))
            if key not in standing:
                del self[key]

        return withdraw


class OpOverload:
    """An op with one schema. `run` gets a value for each parameter, by name."""

    numbers_are_tensors = False

    def __init__(self, schema: FunctionSchema, packet: OpOverloadPacket) -> None:
        self._schema, self.overloadpacket, self._overloadpacket = schema, packet, packet
        self.namespace, self._opname = schema.name.split("::")
        self._overloadname = schema.overload_name or "default"
        self.__name__ = self.__qualname__ = f"{self._opname}.{self._overloadname}"
        self.tags: list[Tag] = []
        self.dispatch_rules = Entries()  # by the class of a mode or a tensor
        self.kernels = Entries()  # by role; see keys.py
        self.is_view = not schema.is_mutable and any(argument.alias_info for argument in schema.arguments)

    def run(self, values: dict[str, Any]) -> Any:
        raise NotImplementedError

    def bind(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return self._schema.bind(args, kwargs, numbers_are_tensors=self.numbers_are_tensors)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function(given := (*args, *kwargs.values())):
            return handle_torch_function(self, given, *args, **kwargs)
        return self.run(self.bind(args, kwargs))

    def redispatch(self, keyset: frozenset[str], /, *args: Any, **kwargs: Any) -> Any:
        """Calls the op, and skips autograd and autocast unless the set has their keys."""
        records = _C.is_grad_enabled() and any(key.startswith("Autograd") for key in keyset)
        kept = [kind for kind in AUTOCAST_BITS if f"Autocast{kind.upper()}" in keyset]
        with set_grad_enabled(records), autocast_only_on(kept):
            return self.run(self.bind(args, kwargs))

    def name(self) -> str:
        """As `aten::add.Tensor`."""
        return f"{self.namespace}::{self.__name__}".removesuffix(".default")

    def __str__(self) -> str:
        return f"{self.namespace}.{self.__name__}"

    def __repr__(self) -> str:
        return f"<OpOverload(op='{self.overloadpacket}', overload='{self._overloadname}')>"

    def __reduce__(self) -> Any:
        return getattr, (self.overloadpacket, self._overloadname)


class OpOverloadPacket:
    """The overloads of a name. A call goes to the first whose schema it fits."""

    def __init__(self, namespace: str, name: str) -> None:
        self.__name__ = self.__qualname__ = name
        self._qualified_op_name = f"{namespace}::{name}"
        self._overloads: dict[str, OpOverload] = {}

    def __getattr__(self, name: str) -> OpOverload:
        if name.startswith("__"):
            raise AttributeError(name)
        if name not in self._overloads:
            raise AttributeError(f"{self} has no overload {name!r}; it has {self.overloads()}")
        return self._overloads[name]

    def overloads(self) -> list[str]:
        """Their names."""
        return list(self._overloads)

    def op_overloads(self) -> list[OpOverload]:
        return list(self._overloads.values())

    def __iter__(self) -> Iterator[str]:
        return iter(self._overloads)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function(given := (*args, *kwargs.values())):
            return handle_torch_function(self, given, *args, **kwargs)
        refusals = []
        for overload in self._overloads.values():
            try:
                values = overload.bind(args, kwargs)
            except RuntimeError as refusal:
                refusals.append(str(refusal))
            else:
                return overload.run(values)
        raise RuntimeError("\n".join([f"no overload of {self} takes these arguments:", *refusals]))

    def __str__(self) -> str:
        return self._qualified_op_name.replace("::", ".")

    def __repr__(self) -> str:
        return f"<OpOverloadPacket(op='{self}')>"

    def __reduce__(self) -> Any:
        space, name = self._qualified_op_name.split("::")
        return getattr, (namespace(space), name)


class _ImportOnly(OpOverload):
    def bind(self, args: Any, kwargs: Any) -> dict[str, Any]:
        return {}

    def run(self, values: dict[str, Any]) -> Any:
        raise NotImplementedError(
            f"penlight does not provide {self.name()}; it exists only so that libraries can name it"
        )


def _import_only(space: str, name: str) -> OpOverloadPacket | None:
    if name not in REFUSED_OPS.get(space, "").split():
        return None
    packet = OpOverloadPacket(space, name)
    packet._overloads["default"] = _ImportOnly(FunctionSchema(f"{name}() -> ()", space), packet)
    return packet


class Namespace:
    """The packets of one library. `_load` makes one that is asked for the first time, if it can."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._packets: dict[str, OpOverloadPacket] = {}
        self._load: Callable[[str], OpOverloadPacket | None] = partial(_import_only, name)

    def _find(self, name: str) -> OpOverloadPacket | None:
        packet = self._packets.get(name) or self._load(name)
        return packet and self._packets.setdefault(name, packet)

    def __getattr__(self, name: str) -> Any:
        if "_packets" in vars(self) and (packet := self._find(name)):
            return packet
        raise AttributeError(f"penlight has no op {vars(self).get('_name')}::{name}")

    def __reduce__(self) -> Any:
        return namespace, (self._name,)


_NAMESPACES: dict[str, Namespace] = {}


def namespace(name: str) -> Namespace:
    return _NAMESPACES.setdefault(name, Namespace(name))
