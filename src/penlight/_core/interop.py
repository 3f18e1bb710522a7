"""Memory shared with other libraries."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core.dtypes import bfloat16
from penlight._core.tensor import Tensor


def from_numpy(ndarray: Any) -> Tensor:
    """A tensor over the array's memory. If that is read-only, the first write moves the tensor to a copy."""
    import numpy

    if not isinstance(ndarray, numpy.ndarray):
        raise TypeError(f"from_numpy needs a NumPy array, but got {type(ndarray).__name__}")
    if ndarray.dtype.kind not in "biufc":
        raise TypeError(f"an array of {ndarray.dtype} matches no dtype; only numbers and bool do")
    return _C.borrow_memory(ndarray)


def cuda_array_interface(tensor: Tensor) -> dict[str, Any]:
    """How CuPy and Numba find a tensor's device memory."""
    import numpy

    if not tensor.is_cuda or tensor.dtype is bfloat16:
        raise AttributeError(f"a tensor of {tensor.dtype} on {tensor.device} has no __cuda_array_interface__")
    if tensor.requires_grad or tensor._lazy:
        raise RuntimeError("other libraries follow neither gradients nor lazy signs; use detach().clone()")
    return {
        "shape": tuple(tensor.shape),
        "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
        "typestr": numpy.dtype(str(tensor.dtype).removeprefix("torch.")).str,
        "data": (tensor.data_ptr(), False),
        "stream": 1,  # the default one
        "version": 3,
    }


def from_ufunc(result: Any) -> Tensor:
    """What a NumPy function of a tensor returns. As in PyTorch, truth values come back as uint8."""
    return from_numpy(result.astype("uint8") if result.dtype == bool else result)


def to_numpy(tensor: Tensor, force: bool) -> Any:
    import numpy

    if tensor.is_cuda:
        if not force:
            raise TypeError(f"NumPy cannot read a tensor on {tensor.device}; copy it over with cpu() first")
        tensor = tensor.cpu()
    if not tensor.is_cpu or tensor.dtype is bfloat16:
        raise TypeError(
            f"NumPy has no arrays of {tensor.dtype} on {tensor.device}; convert the tensor with to()"
        )
    if force:
        tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.requires_grad and _C.is_grad_enabled():
        raise RuntimeError("autograd cannot follow a tensor into NumPy; use detach().numpy()")
    return numpy.asarray(_C.export_memory(tensor, "share"))
