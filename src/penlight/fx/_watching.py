"""Shows a tracer the calls that take no part in `__torch_function__`: of modules, and of plain functions.

What is put in place for that acts only on the thread that traces, and goes when the last trace ends.
"""

from __future__ import annotations

import builtins
import functools
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from penlight import _C, nn
from penlight.autograd import Function
from penlight.fx.proxy import proxies_in

Undo = Callable[[], None]
WRAPPED = "__fx_wrapped__"  # in a file's globals: the names that it gave to `wrap`
FILES_THAT_WRAP: dict[int, dict[str, Any]] = {}
_ABSENT = object()


class _Thread(threading.local):
    watch: Watch | None = None


_thread = _Thread()
_lock = threading.RLock()
_in_place: dict[Hashable, tuple[int, Undo]] = {}  # with the number of traces that need each change


def _release(key: Hashable) -> None:
    with _lock:
        count, undo = _in_place.pop(key)
        if count > 1:
            _in_place[key] = count - 1, undo
        else:
            undo()


def _record(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """One node for the call if it has a proxy, and otherwise the call itself."""
    proxies = proxies_in((args, kwargs))
    if not proxies:
        return function(*args, **kwargs)
    result = proxies[0].tracer.create_proxy("call_function", function, args, kwargs)
    result.node.meta["is_wrapped"] = True
    return result


def _leaf(function: Callable[..., Any], key: Hashable) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def leaf(*args: Any, **kwargs: Any) -> Any:
        is_watched = _thread.watch is not None and key in _thread.watch.keys
        return _record(function, args, kwargs) if is_watched else function(*args, **kwargs)

    return leaf


def _watch_name(scope: dict[str, Any], name: str, key: Hashable) -> Undo:
    before = scope.get(name, _ABSENT)
    leaf = scope[name] = _leaf(getattr(builtins, name) if before is _ABSENT else before, key)

    def undo() -> None:
        if scope.get(name) is leaf:
            scope.pop(name) if before is _ABSENT else scope.update({name: before})

    return undo


def _is_function(value: Any) -> bool:
    return callable(value) and not isinstance(value, type | nn.Module)


def _watch_library(library: ModuleType) -> Undo:
    """Other threads get the very same functions from the library as before."""
    kind = type(library)

    def read(self: ModuleType, name: str) -> Any:
        value, watch = kind.__getattribute__(self, name), _thread.watch
        is_watched = watch is not None and self in watch.keys and not name.startswith("_")
        return _leaf(value, self) if is_watched and _is_function(value) else value

    library.__class__ = type(kind.__name__, (kind,), {"__getattribute__": read, "__slots__": ()})
    return lambda: setattr(library, "__class__", kind)


def _restore_quick_lookup(kind: type[nn.Module]) -> None:
    _C._use_native_module_lookup(kind)
    for subclass in kind.__subclasses__():
        _restore_quick_lookup(subclass)


def _watch_classes() -> Undo:
    plain_call, plain_read, plain_apply = nn.Module.__call__, nn.Module.__getattr__, vars(Function)["apply"]

    def call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if (watch := _thread.watch) is None:
            return plain_call(module, *args, **kwargs)
        watch.look_at(module.forward)
        return watch.tracer.call_module(module, functools.partial(plain_call, module), args, kwargs)

    def read(module: nn.Module, name: str) -> Any:
        value, watch = plain_read(module, name), _thread.watch
        return value if watch is None else watch.tracer.getattr(name, value, watch.proxies)

    def apply(cls: type[Function], /, *args: Any, **kwargs: Any) -> Any:
        """A trace of its `forward` would lose its `backward`."""
        if _thread.watch is None or not (proxies := proxies_in((args, kwargs))):
            return plain_apply.__get__(None, cls)(*args, **kwargs)
        return proxies[0].tracer.create_proxy("call_function", plain_apply.__get__(None, cls), args, kwargs)

    return replace_members(
        [
            (nn.Module, "__call__", call),
            (nn.Module, "__getattr__", read),
            (Function, "apply", classmethod(apply)),
        ]
    )


def replace_members(changes: Sequence[tuple[type, str, Any]]) -> Undo:
    before = [vars(kind).get(name, _ABSENT) for kind, name, _ in changes]
    for change in changes:
        setattr(*change)

    def undo() -> None:
        for (kind, name, _), value in zip(changes, before):
            delattr(kind, name) if value is _ABSENT else setattr(kind, name, value)
        _restore_quick_lookup(nn.Module)

    return undo


def ids_of(libraries: Iterable[ModuleType], functions: Iterable[Any]) -> set[int]:
    """Of the functions, and of the libraries' public ones."""
    public = (v for each in libraries for k, v in vars(each).items() if not k.startswith("_"))
    return {*map(id, functions), *map(id, filter(_is_function, public))}


class Watch(ExitStack):
    """While it is entered, the tracer sees this thread's modules, and leaf functions become nodes."""

    def __init__(self, tracer: Any, libraries: Iterable[ModuleType], functions: Iterable[Any]) -> None:
        super().__init__()
        self.tracer, self._libraries = tracer, tuple(libraries)
        self.keys: set[Hashable] = set()
        self.proxies: dict[str, Any] = {}
        self._scopes: set[int] = set()
        self._functions = ids_of(self._libraries, functions)

    def _need(self, key: Hashable, make: Callable[[], Undo]) -> None:
        with _lock:
            count, undo = _in_place.get(key) or (0, make())
            _in_place[key] = count + 1, undo
            self.callback(_release, key)
        self.keys.add(key)

    def start(self) -> None:
        self.callback(setattr, _thread, "watch", _thread.watch)
        self._need(nn.Module, _watch_classes)
        for library in self._libraries:
            self._need(library, functools.partial(_watch_library, library))
        _thread.watch = self

    def watch_wrapped(self) -> None:
        for scope in list(FILES_THAT_WRAP.values()):
            self._watch_names(scope, list(scope[WRAPPED]))

    def _watch_names(self, scope: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if callable(scope.get(name, getattr(builtins, name, None))):
                key = (id(scope), name)
                self._need(key, functools.partial(_watch_name, scope, name, key))

    def look_at(self, function: Any) -> None:
        """Watches the leaf functions that this one's file knows by a name of its own."""
        if (scope := getattr(function, "__globals__", None)) is not None:
            self.watch_scope(scope, self._functions)
        if hasattr(function, "__wrapped__"):
            self.look_at(function.__wrapped__)

    def watch_scope(self, scope: dict[str, Any], functions: Collection[int]) -> None:
        if id(scope) not in self._scopes:
            self._scopes.add(id(scope))
            with _lock:  # another trace may have put a leaf in a function's place
                plain = {k: v.__wrapped__ if _is_leaf(v) else v for k, v in list(scope.items())}
                chosen = [name for name, value in plain.items() if id(value) in functions]
                self._watch_names(scope, [*chosen, *scope.get(WRAPPED, ())])


def _is_leaf(value: Any) -> bool:
    return type(value) is type(_leaf) and value.__code__ is _LEAF_CODE


_LEAF_CODE = _leaf(len, None).__code__
