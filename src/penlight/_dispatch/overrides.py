"""The `__torch_function__` protocol, by which subclasses, tensor-like objects and modes see every op."""

from __future__ import annotations

import _thread
from collections.abc import Callable, Iterable, Sequence
from types import FrameType
from typing import Any, Self

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.operators import as_written
from penlight._names import upcalls


class _ThreadModes(_thread._local):
    stack: tuple[TorchFunctionMode, ...] = ()


_modes = _ThreadModes()


def _set_modes(stack: tuple[TorchFunctionMode, ...]) -> None:
    _modes.stack = stack
    _C.set_function_modes(bool(stack))


class TorchFunctionMode:
    """While it is entered, its `__torch_function__` gets every call of an op on this thread."""

    sees_only_ops = (
        False  # if so, Python functions that take part in the protocol run as if there were no mode
    )

    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __torch_function__")

    def __enter__(self) -> Self:
        _set_modes((*_modes.stack, self))
        return self

    def __exit__(self, *exception: object) -> None:
        _set_modes(_modes.stack[:-1])


class DisableTorchFunctionSubclass:
    """While it is entered, subclasses of Tensor count as plain tensors."""

    def __enter__(self) -> None:
        self._before = _C.set_subclass_overrides(False)

    def __exit__(self, *exception: object) -> None:
        _C.set_subclass_overrides(self._before)


class DisableTorchFunction(DisableTorchFunctionSubclass):
    """While it is entered, function modes see no ops either. Autocast still does."""

    def __enter__(self) -> None:
        super().__enter__()
        self._stack = _modes.stack
        _set_modes(())

    def __exit__(self, *exception: object) -> None:
        _set_modes(self._stack)
        super().__exit__()


class _DisableTorchDispatch:
    """Dispatch modes and subclasses see no ops from when this is made until it is left or deleted."""

    def __init__(self) -> None:
        self._block = upcalls.no_dispatch()  # a generator, which also ends when it is freed
        self._block.__enter__()

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        self._block.__exit__(None, None, None)


class without_modes:
    """While it is entered, neither function modes nor autocast see ops."""

    def __enter__(self) -> None:
        self._stack, self._casts = _modes.stack, _C.set_autocast(0)
        _set_modes(())

    def __exit__(self, *exception: object) -> None:
        _set_modes(self._stack)
        _C.set_autocast(self._casts)


def disabled_torch_function(
    func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
) -> Any:
    """The `__torch_function__` of a class whose results are plain tensors. The dispatcher skips it."""
    with DisableTorchFunctionSubclass():
        return func(*args, **(kwargs or {}))


def _as_class(cls: type, value: Any) -> Any:
    if isinstance(value, Tensor):
        return value if isinstance(value, cls) else value.as_subclass(cls)
    if isinstance(value, tuple | list) and any(isinstance(item, Tensor) for item in value):
        return getattr(value, "_make", type(value))(_as_class(cls, item) for item in value)
    return value


def call_for_subclass(
    cls: type, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any], kwargs: Any
) -> Any:
    """Tensor's own `__torch_function__`: results take the class of the arguments."""
    if not all(issubclass(cls, other) for other in types):
        return NotImplemented
    with DisableTorchFunctionSubclass():
        return _as_class(cls, func(*args, **kwargs))


def _overriders(values: Iterable[Any]) -> list[Any]:
    """One object of each overriding class: from the left, but a subclass before its bases."""
    found: list[Any] = []
    for value in values:
        for item in value if isinstance(value, tuple | list) else (value,):
            if _C.has_override([item]) and all(type(item) is not type(other) for other in found):
                bases = (at for at, other in enumerate(found) if isinstance(item, type(other)))
                found.insert(next(bases, len(found)), item)
    return found


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether a call with these arguments must go through `handle_torch_function`."""
    return any(not mode.sees_only_ops for mode in _modes.stack) or _C.has_override(tuple(relevant_args))


def has_torch_function_variadic(*args: Any) -> bool:
    """`has_torch_function` for arguments given one by one."""
    return has_torch_function(args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], /, *args: Any, **kwargs: Any
) -> Any:
    """Offers a call to the innermost mode, then to each argument that overrides."""
    return offer(public_api, relevant_args, args, kwargs)


def _is_foreign(handler: Any) -> bool:
    """Whether a program or a library wrote it. The alias changes `__module__`, so that does not tell."""
    return not getattr(handler, "__globals__", {}).get("__name__", "").startswith("penlight.")


def offer(
    public_api: Callable[..., Any],
    relevant_args: Iterable[Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    caller: FrameType | None = None,
) -> Any:
    """`handle_torch_function`. For a native op, `caller` shows whether an operator has called it."""
    overriders = _overriders(relevant_args)
    types = tuple(map(type, overriders))

    def ask(handler: Any) -> Any:
        if caller is None or not _is_foreign(handler):
            return handler(public_api, types, args, kwargs)
        func, operands = as_written(public_api, args, kwargs, caller)
        return handler(func, types, operands, kwargs)

    if stack := _modes.stack:
        _set_modes(stack[:-1])
        try:
            result = ask(stack[-1].__torch_function__)
        finally:
            _set_modes(stack)
        if result is not NotImplemented:
            return result
    for overrider in overriders:
        result = ask(overrider.__torch_function__)
        if result is not NotImplemented:
            return result
    raise TypeError(f"{public_api!r} was declined by the __torch_function__ of each of {list(types)}")


def offer_data(cls: Any) -> None:
    """Has a program's subclass read `.data` through its `__torch_function__`, so that it keeps its class."""
    native: Any = Tensor.data
    handler = cls.__torch_function__
    is_default = getattr(handler, "__func__", None) is vars(Tensor)["__torch_function__"].__func__

    def read(self: Tensor) -> Any:
        if not _C.has_override([self]):
            return native.__get__(self)
        return self.__torch_function__(native.__get__, (type(self),), (self,), {})

    if cls.data is native and (is_default or _is_foreign(handler)):
        cls.data = property(read, native.__set__)


def is_tensor_like(inp: object) -> bool:
    """Whether the object's class takes part in the protocol."""
    return hasattr(type(inp), "__torch_function__")


_C._disabled_torch_function_impl = disabled_torch_function
_C.DisableTorchFunction = DisableTorchFunction
_C.DisableTorchFunctionSubclass = DisableTorchFunctionSubclass
_C._DisableTorchDispatch = _DisableTorchDispatch
