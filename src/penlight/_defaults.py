"""The defaults that new tensors take, and the number of threads."""

from __future__ import annotations

import _thread
import operator

from penlight import _C, _types
from penlight._dtypes import dtype
from penlight._types import CPU, META, DeviceLike


class NoSuchDevice(AssertionError, RuntimeError):
    """PyTorch raises the first of these types when it was built without a device, and else the second."""


class _ThreadDefaults(_thread._local):
    devices: tuple[_types.device, ...] = (CPU,)  # the default, then one for each open `with device(...)`


_defaults = _ThreadDefaults()


def get_default_dtype() -> dtype:
    """The type that Python floats and the factory functions give."""
    return _C.get_default_dtype()


def set_default_dtype(d: dtype) -> None:
    """Sets the type that Python floats and the factory functions give."""
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise TypeError(f"the default dtype must be a floating-point one, but got {d!r}")
    _C.set_default_dtype(d)


def get_default_device() -> _types.device:
    """Where the factory functions put tensors, on this thread."""
    return _defaults.devices[-1]


def set_default_device(device: DeviceLike | None) -> None:
    """Sets where the factory functions put tensors, on this thread."""
    _defaults.devices = (CPU if device is None else _types.device(device), *_defaults.devices[1:])


def enter_device(device: _types.device) -> None:
    _defaults.devices = (*_defaults.devices, device)


def leave_device() -> None:
    _defaults.devices = _defaults.devices[:-1]


def resolve_device(device: DeviceLike | None) -> _types.device:
    """What a `device=` argument means, as the object that tensors have. An absent device is an error."""
    if device is None:
        device = _defaults.devices[-1]
    if device is CPU or device is META:
        return device
    kind = _types.device(device).type
    if kind not in ("cpu", "meta"):
        raise NoSuchDevice(f"penlight has no {kind} device; tensors live on 'cpu' or 'meta'")
    return CPU if kind == "cpu" else META


def get_num_threads() -> int:
    """How many threads the kernels use."""
    return _C.get_num_threads()


def set_num_threads(count: int) -> None:
    """Sets how many threads the kernels use. Results do not depend on it."""
    if operator.index(count) < 1:
        raise RuntimeError(f"the number of threads must be at least 1, but got {count}")
    _C.set_num_threads(count)
