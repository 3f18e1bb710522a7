"""Finds ops by name, and keeps what programs register for them, for as long as each library lasts."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from penlight._aten.custom import Callback, CustomOverload
from penlight._aten.keys import fallthrough_kernel, is_unreachable
from penlight._aten.overloads import Entries, OpOverload, OpOverloadPacket, namespace
from penlight._aten.schema import FunctionSchema
from penlight._aten.table import aten
from penlight._aten.tags import Tag

_BUILT_IN = (aten._name, "penlight")


def split_name(name: str) -> tuple[str, str]:
    space, _, rest = name.partition("::")
    if name.count("::") != 1:
        raise ValueError(f"an op is named 'namespace::name', but got {name!r}")
    return space, rest


def listed_tags(tags: Any) -> list[Tag]:
    return list(tags) if isinstance(tags, Iterable) else [tags] * (tags is not None)


def define_op(schema: FunctionSchema, *, opaque: bool, tags: Any) -> CustomOverload:
    """An opaque op replaces an earlier one, as when a notebook's cell runs again."""
    space, name = split_name(schema.name)
    if space in _BUILT_IN:
        raise NotImplementedError(f"penlight cannot add ops to the namespace {space}; choose one of your own")
    packet = namespace(space)._packets.setdefault(name, OpOverloadPacket(space, name))
    op = CustomOverload(schema, packet, opaque)
    earlier = packet._overloads.get(op._overloadname)
    if earlier and not (opaque and getattr(earlier, "opaque", False)):
        raise RuntimeError(f"{op.name()} is defined already")
    op.tags = list(dict.fromkeys([Tag.pt2_compliant_tag] * opaque + listed_tags(tags)))
    packet._overloads[op._overloadname] = op
    return op


def undefine_op(op: CustomOverload) -> None:
    op.overloadpacket._overloads.pop(op._overloadname, None)
    if not op.overloadpacket._overloads:
        namespace(op.namespace)._packets.pop(op._opname, None)


def lookup(op: Any) -> OpOverload | None:
    if isinstance(found := getattr(op, "_opoverload", op), OpOverload):
        return found
    if not isinstance(op, str):
        raise ValueError(f"an op is given by its name, its overload or its definition, not by {op!r}")
    space, rest = split_name(op)
    packet, _, overload = rest.partition(".")
    return getattr(namespace(space)._find(packet), "_overloads", {}).get(overload or "default")


def find(op: Any) -> OpOverload:
    if found := lookup(op):
        return found
    raise RuntimeError(f"there is no op {op}; define it first")


def find_custom(op: Any) -> CustomOverload:
    if isinstance(found := find(op), CustomOverload):
        return found
    raise NotImplementedError(
        f"penlight cannot replace a part of its own op {found.name()}; use a TorchDispatchMode"
    )


def enter(lib: Any, table: Entries, key: Any, value: Any) -> None:
    """The entry lasts as long as the library, or with None for good."""
    withdraw = table.enter(key, value)
    if lib is not None:
        lib._undo.append(withdraw)


def set_kernel(
    lib: Any, op: Any, role: str, fn: Callback, *, with_keyset: bool = False, replaces: bool = True
) -> None:
    if not callable(fn):
        raise TypeError(f"a kernel must be callable, but got {type(fn).__name__}")
    found = find(op) if is_unreachable(role) else find_custom(op)
    if role in found.kernels and not replaces:
        raise RuntimeError(f"{found.name()} has a function for {role} already; pass allow_override=True")
    is_ready = with_keyset or fn is fallthrough_kernel
    enter(lib, found.kernels, role, fn if is_ready else lambda keys, /, *args, **kwargs: fn(*args, **kwargs))
