"""Dispatch modes, and what wrapper subclasses use."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

from penlight._aten import modes as _modes
from penlight._aten.modes import TorchDispatchMode
from penlight._core.tensor import Tensor

__all__ = ["TorchDispatchMode", "is_traceable_wrapper_subclass", "return_and_correct_aliasing"]


def is_in_torch_dispatch_mode(include_infra_modes: bool = True) -> bool:
    """Whether this thread has entered a dispatch mode. penlight has no modes of its own to leave out."""
    return _modes.thread.entered > 0


def _get_current_dispatch_mode() -> TorchDispatchMode | None:
    return _modes.thread.stack[-1] if _modes.thread.stack else None


def _get_current_dispatch_mode_stack() -> list[TorchDispatchMode]:
    return list(_modes.thread.stack)


def _disable_current_modes() -> AbstractContextManager[list[TorchDispatchMode]]:
    return _modes.with_stack(())


def is_traceable_wrapper_subclass(t: object) -> bool:
    """Whether `t` is a tensor that can list the tensors inside it, and be made again from them."""
    return isinstance(t, Tensor) and hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")


def return_and_correct_aliasing(func: Any, args: Any, kwargs: Any, out: Any) -> Any:
    """What a `__torch_dispatch__` should return: for an op that writes, the tensors that it wrote to."""
    values = func.bind(args, kwargs or {})
    written = tuple(values[argument.name] for argument in func._schema.arguments if argument.is_write)
    if not written or len(written) != len(func._schema.returns):
        return out
    return written[0] if len(written) == 1 else written
