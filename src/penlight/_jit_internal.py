"""The marks that tell TorchScript what to do with a function, and the questions that its code can ask."""

from __future__ import annotations

import contextlib
import types
import typing
from collections.abc import Callable
from typing import Any, Dict, Final, List, Optional, Tuple, Union  # noqa: F401, UP035

from penlight.futures import Future as Future


class FunctionModifiers:
    """What a mark says. The values end the sentence "the function is ..."."""

    UNUSED = "written as an error"
    IGNORE = "left to Python"
    EXPORT = "written even if nothing calls it"
    DEFAULT = "written if something calls it"
    COPY_TO_SCRIPT_WRAPPER = "kept on the scripted module"


def _marked(fn: Any, modifier: str) -> Any:
    for part in (fn.fget, fn.fset) if isinstance(fn, property) else (getattr(fn, "__func__", fn),):
        with contextlib.suppress(AttributeError, TypeError):  # a builtin, which is never written
            part._torchscript_modifier = modifier  # type: ignore[union-attr]
    return fn


def get_torchscript_modifier(fn: Any) -> str:
    """The mark on a function or method."""
    return getattr(fn, "_torchscript_modifier", FunctionModifiers.DEFAULT)


def export(fn: Any) -> Any:
    """Marks a method to be saved with its module, even if `forward` does not call it."""
    return _marked(fn, FunctionModifiers.EXPORT)


def unused(fn: Any) -> Any:
    """Marks a function to be saved as one that raises. In Python it runs as it is."""
    return _marked(fn, FunctionModifiers.UNUSED)


def ignore(drop: Any = False, **options: Any) -> Any:
    """Marks a function as Python's alone, so code that calls it cannot be saved. With `drop`, as `unused`."""
    if not isinstance(drop, bool):
        return _marked(drop, FunctionModifiers.IGNORE)
    return unused if drop or options.get("drop_on_export") else ignore


def _copy_to_script_wrapper(fn: Any) -> Any:
    return _marked(fn, FunctionModifiers.COPY_TO_SCRIPT_WRAPPER)


def should_drop(fn: Any) -> bool:
    return get_torchscript_modifier(fn) == FunctionModifiers.UNUSED


def is_ignored_fn(fn: Any) -> bool:
    return get_torchscript_modifier(fn) in (FunctionModifiers.UNUSED, FunctionModifiers.IGNORE)


# By the function's module and qualified name, and then by line, so that running a definition again adds none.
OVERLOADS: dict[tuple[str, str], dict[int, Any]] = {}


def _overload(fn: Any) -> Any:
    """Declares one signature of the function of the same name that follows."""
    OVERLOADS.setdefault((fn.__module__, fn.__qualname__), {})[fn.__code__.co_firstlineno] = fn
    return fn


_overload_method = _overload


def is_scripting() -> bool:
    """False in Python, and True in the code of a saved file."""
    return False


def boolean_dispatch(
    arg_name: str,
    arg_index: int,
    default: bool,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    module_name: str,
    func_name: str,
) -> Callable[..., Any]:
    """A function that calls one of two, as one of its arguments says."""

    def choose(*args: Any, **kwargs: Any) -> Any:
        flag = args[arg_index] if arg_index < len(args) else kwargs.get(arg_name, default)
        return (if_true if flag else if_false)(*args, **kwargs)

    choose.__module__, choose.__name__, choose.__qualname__ = module_name, func_name, func_name
    return choose


class _BroadcastingList:
    """`BroadcastingList2[int]` is a list of two, for which one number can stand."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __getitem__(self, element: Any) -> Any:
        return typing.Annotated[list[element], self]


BroadcastingList1, BroadcastingList2, BroadcastingList3 = map(_BroadcastingList, (1, 2, 3))


def _isinstance(obj: Any, target_type: Any) -> bool:
    """As `isinstance`, and it looks inside containers for a type such as `List[int]` or `Optional[str]`."""
    if isinstance(target_type, tuple):
        return any(_isinstance(obj, each) for each in target_type)
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if (origin or target_type) in (list, dict, tuple, Optional) and not parts:
        raise RuntimeError(f"jit.isinstance needs to know what a {target_type} holds, as in List[int]")
    if origin is None:
        if target_type is not Any and not isinstance(target_type, type):
            raise RuntimeError(f"jit.isinstance needs a type or a tuple of types, not {target_type!r}")
        return target_type is Any or isinstance(obj, target_type)
    if origin in (Union, types.UnionType):
        return _isinstance(obj, parts)
    if not isinstance(obj, origin):
        return False
    if origin is dict:
        return all(_isinstance(key, parts[0]) and _isinstance(item, parts[1]) for key, item in obj.items())
    if origin is tuple and ... not in parts:
        return len(obj) == len(parts) and all(map(_isinstance, obj, parts))
    return all(_isinstance(item, parts[0]) for item in obj)
