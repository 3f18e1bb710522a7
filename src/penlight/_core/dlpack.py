"""Memory passed to and from other libraries by DLPack, with no copy."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._core.value_types import DeviceLike
from penlight._names import upcalls

_VERSION = (1, 0)
_DEFAULT_STREAM = 1


class DLDeviceType(IntEnum):
    """DLPack's numbers for kinds of device."""

    kDLCPU = 1
    kDLCUDA = 2


def device_of(tensor: Tensor) -> tuple[DLDeviceType, int]:
    if tensor.is_meta:
        raise BufferError("a tensor on the meta device has no memory to export")
    return DLDeviceType.kDLCUDA if tensor.is_cuda else DLDeviceType.kDLCPU, 0


def export(
    tensor: Tensor, stream: Any, max_version: tuple[int, int] | None, dl_device: Any, copy: bool | None
) -> Any:
    """The capsule for `Tensor.__dlpack__`."""
    device = device_of(tensor)
    if dl_device is not None and tuple(dl_device) != device:
        raise BufferError(f"a tensor is exported where it is, on {tensor.device}, and not on {dl_device}")
    if stream not in (None, -1) and tensor.is_cpu:
        raise AssertionError(f"the CPU has no streams, so stream must be None, but got {stream!r}")
    if tensor.requires_grad:
        raise BufferError("autograd cannot follow a tensor into another library; use detach()")
    if copy:
        tensor = tensor.clone()
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("DLPack has no lazy signs; call resolve_conj() and resolve_neg() first")
    if stream not in (None, -1, _DEFAULT_STREAM):
        upcalls.synchronize_gpu()  # the consumer's stream may not wait for ours
    return _C.to_dlpack(tensor, max_version is not None and max_version[0] >= _VERSION[0], bool(copy))


def to_dlpack(tensor: Tensor) -> Any:
    """A capsule over the tensor's memory, in the legacy form. It can be used once."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"to_dlpack needs a tensor, but got {type(tensor).__name__}")
    return export(tensor.detach(), None, None, None, None)


def from_dlpack(ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None) -> Tensor:
    """A tensor over the memory of a capsule, or of an object with `__dlpack__`.

    If the memory is read-only, the first write moves the tensor to a copy.
    """
    capsule = ext_tensor
    if hasattr(ext_tensor, "__dlpack__"):
        request = {"max_version": _VERSION} | ({"copy": False} if copy is False else {})
        try:
            capsule = ext_tensor.__dlpack__(**request)
        except TypeError:  # a producer from before version 1
            capsule = ext_tensor.__dlpack__()
    shared = _C.from_dlpack(capsule)
    result = shared.to(device=device, copy=bool(copy))
    if copy is False and result is not shared:
        raise ValueError(f"the tensor cannot reach the device {device} without a copy")
    return result
