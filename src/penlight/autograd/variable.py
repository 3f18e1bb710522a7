"""`Variable`, in the module where pickles of early releases look for it."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from penlight._core.tensor import Tensor
from penlight.autograd.engine import queue_callback


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """What older programs wrap tensors in. It gives a leaf over the same memory."""

    _execution_engine = SimpleNamespace(queue_callback=queue_callback)

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False) -> Any:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Variable wraps a tensor, not {type(data).__name__}")
        return (Tensor() if data is None else data).detach().requires_grad_(requires_grad)
