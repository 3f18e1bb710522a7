"""Each thread's autocast settings."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes, value_types
from penlight._dispatch.facts import AUTOCAST_BITS
from penlight._transforms.autocast import DEFAULT_DTYPES, settings


def is_autocast_available(device_type: str) -> bool:
    """Whether autocast has settings for this kind of device."""
    return value_types.device(device_type).type in DEFAULT_DTYPES


def _kind(device_type: str) -> str:
    if device_type in DEFAULT_DTYPES:
        return device_type
    if not is_autocast_available(device_type):
        raise RuntimeError(f"there is no autocast for {device_type!r} devices")
    return value_types.device(device_type).type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread casts ops on that kind of device. Note that the default is not the CPU."""
    kind = _kind(device_type)
    if kind not in AUTOCAST_BITS:
        return settings.enabled_elsewhere.get(kind, False)
    return bool(_C.get_autocast() & AUTOCAST_BITS[kind])


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Turns this thread's autocast on or off. With one argument, that is the setting for `cuda`."""
    kind, value = (_kind(device_type), enabled) if isinstance(device_type, str) else ("cuda", device_type)
    if not isinstance(value, bool):
        raise TypeError(f"autocast is enabled by True or False, but got {value!r}")
    if kind not in AUTOCAST_BITS:
        settings.enabled_elsewhere[kind] = value
        return
    others = _C.get_autocast() & ~AUTOCAST_BITS[kind]
    _C.set_autocast(others | AUTOCAST_BITS[kind] if value else others)


def get_autocast_dtype(device_type: str) -> dtypes.dtype:
    """The type that autocast runs products and convolutions in."""
    return settings.dtypes[_kind(device_type)]


def set_autocast_dtype(device_type: str, dtype: dtypes.dtype) -> None:
    """Sets the type that autocast runs products and convolutions in."""
    if not isinstance(dtype, dtypes.dtype):
        raise TypeError(f"autocast needs a dtype, but got {dtype!r}")
    settings.dtypes[_kind(device_type)] = dtype


def is_autocast_cache_enabled() -> bool:
    """Whether a weight's cast is kept until the weight changes or the outermost `autocast` ends."""
    return settings.caches


def set_autocast_cache_enabled(enabled: bool) -> None:
    """Sets whether the casts of weights are kept."""
    settings.caches = bool(enabled)


def clear_autocast_cache() -> None:
    """Forgets the casts of weights."""
    settings.cache.clear()


def autocast_increment_nesting() -> int:
    """Counts one more open `autocast`, and returns the count."""
    settings.depth += 1
    return settings.depth


def autocast_decrement_nesting() -> int:
    """Counts one open `autocast` fewer, and returns the count."""
    settings.depth -= 1
    return settings.depth


def is_autocast_cpu_enabled() -> bool:
    """`is_autocast_enabled("cpu")`."""
    return is_autocast_enabled("cpu")


def get_autocast_cpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cpu")`."""
    return get_autocast_dtype("cpu")


def get_autocast_gpu_dtype() -> dtypes.dtype:
    """`get_autocast_dtype("cuda")`."""
    return get_autocast_dtype("cuda")
