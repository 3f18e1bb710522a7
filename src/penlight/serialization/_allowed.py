"""The classes and functions that a checkpoint may name when it is loaded with `weights_only`."""

from __future__ import annotations

import contextlib
from collections import Counter, OrderedDict
from collections.abc import Callable, Iterable, Iterator
from pickle import UnpicklingError
from typing import Any

import penlight
from penlight import _tensor, _utils
from penlight._core import absent_types, dtypes, tensor, value_types
from penlight._core.storage import STORAGE_TYPES, UntypedStorage
from penlight._ops.creation import legacy_types
from penlight._quantized import kinds
from penlight.nn.parameter import Parameter
from penlight.serialization._names import to_torch

_added: dict[str, tuple[Any, Any]] = {}  # by full name: the object, and the entry that the user gave


def _from_literals(kind: Callable[..., Any], *accepted: type) -> Callable[..., Any]:
    """A number for `bytearray`, or an expanded tensor for `set`, could ask for any amount of memory."""

    def build(*args: Any) -> Any:
        if not all(isinstance(argument, accepted) for argument in args):
            raise UnpicklingError(f"the checkpoint makes a {kind.__name__} in a way that no pickler does")
        return kind(*args)

    return build


def _latin1(text: str, encoding: str) -> bytes:
    if encoding != "latin1":
        raise UnpicklingError(f"the checkpoint asks for the codec {encoding!r}, which no pickler does")
    return text.encode("latin1")


def _get_layout(name: str) -> value_types.layout:
    """What PyTorch's pickles call for a layout."""
    found = _BUILT_IN.get(name)
    if not isinstance(found, value_types.layout):
        raise UnpicklingError(f"the checkpoint takes {name!r} for a layout")
    return found


_get_layout.__module__ = "penlight.serialization"


def _rebuild_from_named(rebuild: Callable[..., Any], cls: type, args: Any, state: Any) -> Any:
    """`_rebuild_from_type_v2` for a file that is not trusted to choose what is called."""
    if not rebuild.__name__.startswith("_rebuild"):
        raise TypeError(f"{rebuild!r} is not a function that rebuilds a tensor")
    return _tensor._rebuild_from_type_v2(rebuild, cls, args, state)


def _full_name(obj: Any) -> str:
    return f"{to_torch(obj.__module__)}.{obj.__qualname__}"


_BUILT_IN: dict[str, Any] = {
    "_codecs.encode": _latin1,
    "builtins.complex": complex,
    **{_full_name(kind): _from_literals(kind, bytes) for kind in (bytes, bytearray)},
    **{
        _full_name(kind): _from_literals(kind, list, tuple, dict)
        for kind in (set, frozenset, OrderedDict, Counter, value_types.Size)
    },
    _full_name(_get_layout): _get_layout,
    _full_name(kinds.ScriptObject): kinds.ScriptObject,
    **{repr(value): value for value in (*kinds.INTEGER_TYPES, *kinds.SCHEMES)},
    **{
        repr(value): value
        for value in (*dtypes.DTYPES, *vars(value_types).values(), *vars(absent_types).values())
        if isinstance(value, dtypes.dtype | value_types.memory_format | value_types.layout)
    },
    **{
        _full_name(value): value
        for value in vars(legacy_types).values()
        if isinstance(value, legacy_types.tensortype)
    },
    **{f"torch._utils.{name}": value for name, value in vars(_utils).items() if name.startswith("_rebuild")},
    **{f"torch.{module}._rebuild_from_type_v2": _rebuild_from_named for module in ("_tensor", "_utils")},
    **{
        _full_name(kind): kind
        for kind in (tensor.Tensor, Parameter, value_types.device, UntypedStorage, *STORAGE_TYPES.values())
    },
    **{f"torch.cuda.{kind.__name__}": kind for kind in STORAGE_TYPES.values()},
}


def find_allowed(module: str, name: str) -> Any:
    """The object, or None if it is not allowed."""
    full_name = f"{to_torch(module)}.{name}"
    if full_name.startswith("torch.cuda.") and full_name.endswith("Tensor"):  # its module is slow to import
        kind = getattr(penlight.cuda, full_name.removeprefix("torch.cuda."), None)
        return kind if isinstance(kind, legacy_types.tensortype) else None
    return _added[full_name][0] if full_name in _added else _BUILT_IN.get(full_name)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Allows these classes and functions in checkpoints. An entry can be `(object, "name.in.file")`."""
    for entry in safe_globals:
        obj, name = entry if isinstance(entry, tuple) else (entry, _full_name(entry))
        _added[name] = obj, entry


def get_safe_globals() -> list[Any]:
    """What `add_safe_globals` has allowed."""
    return [entry for _, entry in _added.values()]


def clear_safe_globals() -> None:
    """Forgets what `add_safe_globals` has allowed."""
    _added.clear()


@contextlib.contextmanager
def safe_globals(safe_globals: Iterable[Any]) -> Iterator[None]:
    """`add_safe_globals` for the length of a block."""
    before = set(_added)
    add_safe_globals(safe_globals)
    mine = set(_added) - before
    try:
        yield
    finally:
        for name in mine:
            _added.pop(name, None)
