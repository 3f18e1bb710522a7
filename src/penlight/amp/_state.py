"""Each thread's autocast settings. Autocast is a function mode, so it costs nothing while it is off."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from penlight import _C
from penlight._core import dtypes, value_types
from penlight._core.dtypes import bfloat16, float16, float32, float64
from penlight._core.tensor import Tensor
from penlight._dispatch import overrides
from penlight.amp._policy import Policy, policy_of
from penlight.autograd.saved import map_nested

_DEFAULT_DTYPES = {"cpu": bfloat16, "cuda": float16, "mps": float16, "xpu": float16, "xla": bfloat16}


class _Settings(threading.local):
    def __init__(self) -> None:
        self.dtypes = dict(_DEFAULT_DTYPES)
        self.enabled_elsewhere: dict[str, bool] = {}
        self.caches, self.depth = True, 0
        self.cache: dict[tuple[Any, ...], tuple[Tensor, Tensor, Any, Tensor]] = {}  # see `_cast`


_settings = _Settings()


def is_eligible(tensor: Tensor, kind: str) -> bool:
    """Whether autocast for a `kind` of device may change the tensor's type."""
    return tensor.is_floating_point() and tensor.dtype is not float64 and tensor.device.type == kind


def _cast(tensor: Tensor, dtype: dtypes.dtype, kind: str) -> Tensor:
    if tensor.dtype is dtype or not is_eligible(tensor, kind):
        return tensor
    is_weight = tensor.requires_grad and tensor.is_leaf and tensor._base is None
    if not (is_weight and _settings.caches and _settings.depth) or (writes := _C.memory_writes(tensor)) < 0:
        return tensor.to(dtype)
    key = id(tensor), dtype, _C.is_grad_enabled(), _C.is_inference_mode_enabled()
    # An entry holds the weight, so that its id is not reused, and an alias, to notice a new `.data`.
    entry, stamp = _settings.cache.get(key), (tensor._version, writes)
    if entry is None or entry[2] != stamp or not tensor.is_set_to(entry[1]):
        entry = _settings.cache[key] = tensor, tensor.detach(), stamp, tensor.to(dtype)
    return entry[3]


def _widest(values: Any, kind: str) -> dtypes.dtype:
    tensors: list[Tensor] = []
    map_nested(Tensor, tensors.append, values)
    found = {tensor.dtype for tensor in tensors if is_eligible(tensor, kind)}
    return found.pop() if len(found) == 1 else float32


class _Casting(overrides.TorchFunctionMode):
    sees_only_ops = True

    def __init__(self, kind: str) -> None:
        self.kind = kind

    def __torch_function__(
        self, func: Callable[..., Any], types: Sequence[type], args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        match policy_of(self.kind, func, args, kwargs):
            case None:
                return func(*args, **kwargs)
            case Policy.REFUSED:
                if any(isinstance(each, Tensor) and each.is_cuda for each in (*args, *kwargs.values())):
                    raise RuntimeError(
                        f"{func.__name__} can overflow under autocast; use its form with logits"
                    )
                return func(*args, **kwargs)
            case Policy.PARTS:
                with self:
                    return func.definition(*args, **kwargs)  # type: ignore[attr-defined]
            case Policy.LOWER:
                dtype = _settings.dtypes[self.kind]
            case Policy.FLOAT32:
                dtype = float32
            case Policy.WIDEST:
                dtype = _widest((args, kwargs), self.kind)
            case Policy.STATE:
                dtype = _widest(args[:2], self.kind)
        args, kwargs = map_nested(Tensor, lambda tensor: _cast(tensor, dtype, self.kind), (args, kwargs))
        return func(*args, **kwargs)


_CASTINGS = {kind: _Casting(kind) for kind in ("cpu", "cuda")}


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast has settings for this kind of device."""
    return value_types.device(device_type).type in _DEFAULT_DTYPES


def _kind(device_type: str) -> str:
    if device_type in _DEFAULT_DTYPES:
        return device_type
    if not is_autocast_available(device_type):
        raise RuntimeError(f"there is no autocast for {device_type!r} devices")
    return value_types.device(device_type).type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts ops on that kind of device. Note that the default is not the CPU."""
    kind = _kind(device_type)
    if kind not in _CASTINGS:
        return _settings.enabled_elsewhere.get(kind, False)
    return _CASTINGS[kind] in overrides._modes.stack


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turns this thread's autocast on or off. With one argument, that is the setting for `cuda`."""
    kind, value = (_kind(device_type), enabled) if isinstance(device_type, str) else ("cuda", device_type)
    if not isinstance(value, bool):
        raise TypeError(f"autocast is enabled by True or False, but got {value!r}")
    if kind not in _CASTINGS:
        _settings.enabled_elsewhere[kind] = value
        return
    others = tuple(mode for mode in overrides._modes.stack if mode is not _CASTINGS[kind])
    # Other modes see the calls before the casts.
    overrides._set_modes((_CASTINGS[kind], *others) if value else others)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The type that autocast runs products and convolutions in."""
    return _settings.dtypes[_kind(device_type)]


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Sets the type that autocast runs products and convolutions in."""
    if not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"autocast needs a dtype, but got {dtype!r}")
    _settings.dtypes[_kind(device_type)] = dtype


def is_autocast_cache_enabled() -> bool:
    """Whether a weight's cast is kept until the weight changes or the outermost `autocast` ends."""
    return _settings.caches


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Sets whether the casts of weights are kept."""
    _settings.caches = bool(enabled)


def clear_autocast_cache() -> None:
    """Forgets the casts of weights."""
    _settings.cache.clear()


def autocast_increment_nesting() -> int:
    """Counts one more open `autocast`, and returns the count."""
    _settings.depth += 1
    return _settings.depth


def autocast_decrement_nesting() -> int:
    """Counts one open `autocast` fewer, and returns the count."""
    _settings.depth -= 1
    return _settings.depth


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")
