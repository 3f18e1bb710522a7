"""Inert objects in place of a checkpoint's classes, so that its tensors can be found without running it."""

from __future__ import annotations

import pickle
import re
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from penlight import _utils
from penlight._core import dtypes
from penlight._core.absent_types import narrow_dtype
from penlight._core.tensor import Tensor
from penlight._quantized.kinds import ScriptObject
from penlight.serialization._allowed import _rebuild_from_named
from penlight.serialization._archive import Archive
from penlight.serialization._refusals import Unloadable, check_provided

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


def _rebuild_without_class(rebuild: Any, cls: type, args: Any, state: Any) -> Any:
    if getattr(rebuild, "full_name", None):  # a stand-in
        return rebuild(*args, state)
    return _rebuild_from_named(rebuild, Tensor, args, {"state": state})


def _rebuild_with_any_dtype(storage: Any, *args: Any) -> Tensor:
    """A tensor of a dtype that penlight lacks, such as float4, as integers of the same size."""
    offset, size, stride, _, _, dtype, *_ = args
    if dtype in dtypes.DTYPES or isinstance(dtype, narrow_dtype):
        return _utils._rebuild_tensor_v3(storage, *args)
    integers = {1: dtypes.uint8}[dtype.itemsize]
    tensor = _utils._over(storage.untyped(), integers, offset, size, stride, 0)
    vars(tensor)["stored_dtype"] = dtype
    return tensor


STAND_IN_FUNCTIONS = {
    "torch._tensor._rebuild_from_type_v2": _rebuild_without_class,
    "torch._utils._rebuild_tensor_v3": _rebuild_with_any_dtype,
    "torch._utils._rebuild_wrapper_subclass": stand_in_class("torch._utils", "_rebuild_wrapper_subclass"),
    "torch._utils._rebuild_device_tensor_from_numpy": stand_in_class("numpy", "ndarray"),
}


class ScriptUnpickler(pickle._Unpickler):
    """TorchScript calls an enum's class with a bare value, where pickle demands a tuple."""

    stack: list[Any]

    def _call(self) -> None:
        arguments = self.stack.pop()
        self.stack[-1] = self.stack[-1](*(arguments if isinstance(arguments, tuple) else (arguments,)))

    dispatch = pickle._Unpickler.dispatch | {pickle.REDUCE[0]: _call}  # type: ignore[assignment]


def _children(value: Any) -> list[tuple[str, Any]]:
    """Each part with its name, which is empty for a part that adds nothing to a path."""
    if isinstance(value, Tensor):
        return [("", vars(value).get("state"))]
    if isinstance(value, StandIn):
        return [("", value.arguments), ("", value.items), ("", value.state)]
    if isinstance(value, ScriptObject):
        return [("", value.state)]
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
        if id(value) not in seen:
            seen.add(id(value))
            pending += [
                (".".join(filter(None, (path, name))), child) for name, child in reversed(_children(value))
            ]


def _declarations(archive: Archive) -> tuple[dict[str, set[str]], set[str]]:
    """From an archive's code: the weights of each module that lists its buffers, and the other classes."""
    declared, not_modules = {}, set()
    for file in archive.entries:
        if file.startswith("code/") and file.endswith(".py"):
            module = file.removeprefix("code/").removesuffix(".py").replace("/", ".")
            code = archive.read(file).decode(errors="replace")
            for name, lists in re.findall(
                r"^class (\w+)\(Module\):\n( +__parameters__ .*\n +__buffers__ .*)", code, re.M
            ):
                declared[f"{module}.{name}"] = set(re.findall(r'"([^"]*)"', lists))
            for name in re.findall(r"^class (\w+)(?:\(Enum\)|\(NamedTuple\))?:", code, re.M):
                not_modules.add(f"{module}.{name}")
    return declared, not_modules


def script_weights(root: Any, archive: Archive) -> OrderedDict[str, Tensor]:
    """The state dict of a module that TorchScript or the C++ API saved."""
    (declared, not_modules), weights = _declarations(archive), OrderedDict()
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
            is_weight = name in declared.get(module.full_name, (name,))
            if isinstance(value, StandIn) and is_weight:
                check_provided(value.full_name)
            if isinstance(value, Tensor) and is_weight:
                if dtype := vars(value).get("stored_dtype"):
                    raise RuntimeError(f"{prefix}{name} is of {dtype}, which penlight does not provide")
                weights[f"{prefix}{name}"] = value.detach()
            elif (
                isinstance(value, StandIn)
                and value.full_name.startswith("__torch__")
                and value.full_name not in not_modules
                and id(value) not in ancestors
            ):
                children.append((f"{prefix}{name}.", value, (*ancestors, id(value))))
        pending += reversed(children)
    if not weights:
        has_tensors = any(name.startswith(("data/", "constants/")) for name in archive.entries)
        cause = "its tensors are constants of its code, as after freezing" if has_tensors else "only code"
        raise Unloadable(f"the TorchScript program has no parameters or buffers ({cause})")
    return weights
