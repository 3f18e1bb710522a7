"""Regions of a program in which ops choose their own precision."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any, Self, TypeVar, cast

from penlight._backends import cuda
from penlight._core import dtypes as _dtypes
from penlight._core.pytree import map_leaves
from penlight._core.tensor import Tensor
from penlight._transforms.autocast import is_eligible, settings
from penlight.amp import _state
from penlight.amp._state import is_autocast_available

__all__ = ["autocast", "custom_bwd", "custom_fwd", "is_autocast_available"]

F = TypeVar("F", bound=Callable[..., Any])


class autocast:
    """A context manager and decorator: products run in `dtype`, and losses and solvers in float32."""

    def __init__(
        self,
        device_type: str,
        dtype: _dtypes.dtype | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        if not isinstance(device_type, str):
            raise ValueError(f"autocast needs a string such as 'cpu', not {type(device_type).__name__}")
        current = _state.get_autocast_dtype(device_type)
        self.device, self.fast_dtype = device_type, current if dtype is None else dtype
        if enabled and device_type.startswith("cuda") and cuda.gpu_absence():
            warnings.warn("there is no CUDA device, so this autocast is disabled", stacklevel=2)
            enabled = False
        elif enabled and self.fast_dtype not in _dtypes.HALVES and not device_type.startswith("cuda"):
            warnings.warn(f"autocast takes bfloat16 or float16, not {dtype}, so it is disabled", stacklevel=2)
            enabled = False
        self._enabled = bool(enabled)
        self._cache_enabled = _state.is_autocast_cache_enabled() if cache_enabled is None else cache_enabled
        self._outer: list[tuple[Any, ...]] = []

    def _switch(self, dtype: _dtypes.dtype, enabled: bool, caches: bool) -> tuple[Any, ...]:
        device = self.device
        outer = _state.get_autocast_dtype(device), _state.is_autocast_enabled(device), settings.caches
        _state.set_autocast_dtype(device, dtype)
        _state.set_autocast_enabled(device, enabled)
        _state.set_autocast_cache_enabled(caches)
        return outer

    def __enter__(self) -> Self:
        self._outer.append(self._switch(self.fast_dtype, self._enabled, self._cache_enabled))
        _state.autocast_increment_nesting()
        return self

    def __exit__(self, *exception: object) -> None:
        if _state.autocast_decrement_nesting() == 0:
            _state.clear_autocast_cache()
        self._switch(*self._outer.pop())

    def __call__(self, func: F) -> F:
        @functools.wraps(func)
        def casting(*args: Any, **kwargs: Any) -> Any:
            with autocast(self.device, self.fast_dtype, self._enabled, self._cache_enabled):
                return func(*args, **kwargs)

        return cast(F, casting)


def current_autocast(device_type: str = "cpu") -> autocast:
    """A region with the settings that are in force now."""
    return autocast(
        device_type, _state.get_autocast_dtype(device_type), _state.is_autocast_enabled(device_type)
    )


def _cast(value: Any, device_type: str, dtype: _dtypes.dtype) -> Any:
    """Converts those of a tree's tensors that autocast would."""
    return map_leaves(
        Tensor, lambda tensor: tensor.to(dtype) if is_eligible(tensor, device_type) else tensor, value
    )


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: _dtypes.dtype | None = None
) -> Any:
    """Decorates a Function's `forward`. Under autocast, `cast_inputs` runs it wholly in that type."""
    if not isinstance(device_type, str):
        raise ValueError(f"custom_fwd needs a string such as 'cpu', not {type(device_type).__name__}")
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast = current_autocast(device_type)
        if cast_inputs is None or not _state.is_autocast_enabled(device_type):
            return fwd(ctx, *args, **kwargs)
        ctx._autocast = autocast(device_type, enabled=False)
        with ctx._autocast:
            args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Any:
    """Decorates a Function's `backward`, to run it under the autocast that its `custom_fwd` ran under."""
    if not isinstance(device_type, str):
        raise ValueError(f"custom_bwd needs a string such as 'cpu', not {type(device_type).__name__}")
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *gradients: Any) -> Any:
        with ctx._autocast:
            return bwd(ctx, *gradients)

    return backward
