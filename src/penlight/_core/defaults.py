"""The defaults that new tensors take, and the number of threads."""

from __future__ import annotations

import _thread
import operator

from penlight import _C
from penlight._core import value_types
from penlight._core.dtypes import dtype
from penlight._core.value_types import CPU, CUDA, META, DeviceLike
from penlight._names import upcalls


class NoSuchDevice(AssertionError, RuntimeError):
    """PyTorch raises the first of these types when it was built without a device, and else the second."""


class OutOfMemoryError(RuntimeError):
    """What programs catch when a device is full."""

    __module__ = "penlight"


class _ThreadDefaults(_thread._local):
    # The default if one is set, then one for each open `with device(...)`.
    devices: tuple[value_types.device | None, ...] = (None,)


_defaults = _ThreadDefaults()
legacy_device = CPU  # that of `set_default_tensor_type`, which holds for all threads and for `Tensor(...)`


def get_default_dtype() -> dtype:
    """The type that Python floats and the factory functions give."""
    return _C.get_default_dtype()


def set_default_dtype(d: dtype) -> None:
    """Sets the type that Python floats and the factory functions give."""
    if not (isinstance(d, dtype) and d.is_floating_point):
        raise TypeError(f"the default dtype must be a floating-point one, but got {d!r}")
    _C.set_default_dtype(d)


def get_default_device() -> value_types.device:
    """Where the factory functions put tensors, on this thread."""
    device = _defaults.devices[-1] or legacy_device
    return CUDA if device.type == "cuda" and device.index is None else device


def set_default_device(device: DeviceLike | None) -> None:
    """Sets where the factory functions put tensors, on this thread."""
    _defaults.devices = (None if device is None else value_types.device(device), *_defaults.devices[1:])


def enter_device(device: value_types.device) -> None:
    _defaults.devices = (*_defaults.devices, device)


def leave_device() -> None:
    _defaults.devices = _defaults.devices[:-1]


def resolve_device(device: DeviceLike | None) -> value_types.device:
    """What a `device=` argument means, as the object that tensors have. An absent device is an error."""
    if device is None:
        device = _defaults.devices[-1] or legacy_device
    if device is CPU or device is META or (device is CUDA and upcalls.is_gpu_started()):
        return device
    named = value_types.device(device)
    if named.type in ("cpu", "meta"):
        return CPU if named.type == "cpu" else META
    if named.type != "cuda":
        raise NoSuchDevice(f"penlight has no {named.type} device; tensors live on 'cpu', 'cuda' or 'meta'")
    if not upcalls.is_gpu_started():
        if reason := upcalls.gpu_absence():
            raise NoSuchDevice(f"there is no cuda device: {reason}")
        upcalls.start_gpu()
    if named.index:
        raise RuntimeError(
            f"a process has one GPU, cuda:0, and no {named}; choose it with CUDA_VISIBLE_DEVICES"
        )
    return CUDA


def get_num_threads() -> int:
    """How many threads the kernels use."""
    return _C.get_num_threads()


def set_num_threads(count: int) -> None:
    """Sets how many threads the kernels use. Results do not depend on it."""
    if operator.index(count) < 1:
        raise RuntimeError(f"the number of threads must be at least 1, but got {count}")
    _C.set_num_threads(count)
