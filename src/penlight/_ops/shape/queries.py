"""Questions about tensors and dtypes, in the form of functions."""

from __future__ import annotations

from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import dtype
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import META, DeviceLike, memory_format
from penlight._dispatch import rules
from penlight._dispatch.definitions import composite
from penlight._names import upcalls


@composite("torch")
def numel(input: Tensor) -> int:
    """The number of elements."""
    return input.numel()


@composite("torch")
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a real floating-point one."""
    return input.is_floating_point()


@composite("torch")
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is complex."""
    return input.is_complex()


@composite("torch")
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
    return input.is_signed()


@composite("torch")
def is_conj(input: Tensor) -> bool:
    """Whether the tensor is a lazy conjugate."""
    return input.is_conj()


@composite("torch")
def is_neg(input: Tensor) -> bool:
    """Whether the tensor is a lazy negation."""
    return input.is_neg()


@composite("torch")
def is_inference(input: Tensor) -> bool:
    """Whether the tensor was made in inference mode."""
    return input.is_inference()


@composite()
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input.shape == other.shape


@composite()
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(input)


@composite("torch")
def result_type(tensor: Operand, other: Operand) -> dtype:
    """The dtype of arithmetic on the two operands."""
    return _C.result_type([tensor, other])


@composite("torch")
def promote_types(type1: dtype, type2: dtype) -> dtype:
    """The smallest dtype whose kind and size are no less than either's."""
    return _C.result_type([_C.empty((), None, kind, META) for kind in (type1, type2)])


@composite("torch")
def can_cast(from_: dtype, to: dtype) -> bool:
    """Whether a result of type `from_` may be written to a tensor of type `to`."""
    if not (isinstance(from_, dtypes.dtype) and isinstance(to, dtypes.dtype)):
        raise TypeError(f"can_cast needs two dtypes, but got {from_!r} and {to!r}")
    return rules.can_cast(from_, to)


@composite("Tensor")
def type(
    input: Tensor,
    dtype: Any = None,
    non_blocking: bool = False,
    *,
    memory_format: memory_format | None = None,
) -> Tensor | str:
    """The name of the tensor's legacy type; or the tensor converted to a dtype, a legacy type or its name."""
    from penlight._ops.creation.legacy_types import resolve, typename

    if dtype is None:
        return typename(input)
    kind, device = (dtype, None) if isinstance(dtype, dtypes.dtype) else resolve(dtype)
    return input.to(device=device, dtype=kind, memory_format=memory_format)


@composite("Tensor")
def is_pinned(input: Tensor, device: DeviceLike | None = None) -> bool:
    """Whether the tensor is in host memory that the GPU can read directly."""
    return input.is_cpu and upcalls.is_gpu_started() and upcalls.is_pinned(input)
