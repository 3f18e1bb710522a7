"""Has `Tensor.size(x)` and the like ask a traced tensor, as `x.size()` does.

The native methods read the tensor underneath, whose sizes mean nothing. So while a program is recorded,
`Tensor` holds descriptors in their place. Other threads, and all instances, still get the native methods.
"""

from __future__ import annotations

import inspect
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from penlight._core.tensor import Tensor
from penlight._dispatch.exporting import state
from penlight._graph.traced import Traced

_NAMES = "size numel nelement __len__ stride storage_offset is_contiguous tolist as_subclass"
_lock = threading.Lock()
_recordings = 0


class _Redirect:
    def __init__(self, name: str) -> None:
        self.name, self.is_inherited = name, name not in vars(Tensor)
        self.method = method = inspect.getattr_static(Tensor, name)

        @wraps(method)
        def call(tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
            return (getattr(Traced, name) if isinstance(tensor, Traced) else method)(tensor, *args, **kwargs)

        self.call = call

    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> Any:
        if tensor is None and state.recorder is not None:
            return self.call
        return self.method.__get__(tensor, owner)

    def remove(self) -> None:
        delattr(Tensor, self.name) if self.is_inherited else setattr(Tensor, self.name, self.method)


@contextmanager
def redirected() -> Iterator[None]:
    """Several threads may record at once. The last to end puts the methods back."""
    global _recordings
    with _lock:
        for name in () if _recordings else _NAMES.split():
            setattr(Tensor, name, _Redirect(name))
        _recordings += 1
    try:
        yield
    finally:
        with _lock:
            _recordings -= 1
            for held in () if _recordings else list(vars(Tensor).values()):
                if isinstance(held, _Redirect):
                    held.remove()
