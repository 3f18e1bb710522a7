"""Inert objects in place of a checkpoint's classes, so that its tensors can be found without running it."""

from __future__ import annotations

import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from penlight._tensor import Tensor
from penlight.serialization._archive import Archive

_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


class StandIn:
    """Keeps whatever a pickle passes to it."""

    full_name = ""
    arguments: tuple[Any, ...]
    items: dict[Any, Any]
    state: Any

    def __new__(cls, *arguments: Any, **keywords: Any) -> StandIn:
        self = super().__new__(cls)
        self.arguments, self.items, self.state = arguments, keywords, None
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.items[key] = value

    def append(self, value: Any) -> None:
        self.items[len(self.items)] = value


def stand_in_class(module: str, name: str) -> type[StandIn]:
    return type("StandIn", (StandIn,), {"full_name": f"{module}.{name}"})


def _children(value: Any) -> list[tuple[str, Any]]:
    """Each part with its name, which is empty for a part that adds nothing to a path."""
    if isinstance(value, StandIn):
        return [("", value.arguments), ("", value.items), ("", value.state)]
    if isinstance(value, dict):
        return [
            ("" if isinstance(key, str) and key in _MODULE_TABLES else str(key), item)
            for key, item in value.items()
        ]
    return [(str(at), item) for at, item in enumerate(value)] if isinstance(value, list | tuple) else []


def named_tensors(root: Any) -> Iterator[tuple[str, Tensor]]:
    """Every tensor in the object, with a dotted path like a state dict's."""
    pending, seen = [("", root)], set()
    while pending:
        path, value = pending.pop()
        if isinstance(value, Tensor):
            yield path, value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += [
                (".".join(filter(None, (path, name))), child) for name, child in reversed(_children(value))
            ]


def _declared_weights(archive: Archive) -> dict[str, set[str]]:
    """For each class in a TorchScript archive's code that lists its buffers: those and its parameters."""
    declared = {}
    for file in archive.entries:
        if file.startswith("code/") and file.endswith(".py"):
            module = file.removeprefix("code/").removesuffix(".py").replace("/", ".")
            code = archive.read(file).decode(errors="replace")
            for name, lists in re.findall(
                r"^class (\w+)\(Module\):\n( +__parameters__ .*\n +__buffers__ .*)", code, re.M
            ):
                declared[f"{module}.{name}"] = set(re.findall(r'"([^"]*)"', lists))
    return declared


def script_weights(root: Any, archive: Archive) -> OrderedDict[str, Tensor]:
    """The state dict of a module that TorchScript or the C++ API saved."""
    declared, weights = _declared_weights(archive), OrderedDict()
    pending: list[tuple[str, Any, tuple[int, ...]]] = [("", root, (id(root),))]
    while pending:
        prefix, module, ancestors = pending.pop()
        if not isinstance(module, StandIn) or not isinstance(module.state, dict):
            raise RuntimeError(
                f"the TorchScript object at {prefix or 'the root'!r} packs its own state, "
                "which only its code can read"
            )
        children = []
        for name, value in module.state.items():
            if isinstance(value, Tensor) and name in declared.get(module.full_name, (name,)):
                weights[f"{prefix}{name}"] = value.detach()
            elif (
                isinstance(value, StandIn)
                and value.full_name.startswith("__torch__")
                and id(value) not in ancestors
            ):
                children.append((f"{prefix}{name}.", value, (*ancestors, id(value))))
        pending += reversed(children)
    return weights
