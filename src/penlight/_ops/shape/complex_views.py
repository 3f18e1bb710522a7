"""Views between complex numbers and their parts. Conjugation is lazy: it only sets a flag."""

from __future__ import annotations

from penlight import _C
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import contiguous_format
from penlight._dispatch.definitions import composite, derivative, view
from penlight._ops.shape.copies import clone
from penlight._ops.shape.views import T, mT

# The bits of Lazy in csrc/python/tensor.h.
CONJUGATED, NEGATED = 1, 2


@view()
def _toggle_signs(input: Tensor, signs: int) -> Tensor:
    return _C.as_strided(
        input, input.shape, input.stride(), input.storage_offset(), input.dtype, input._lazy ^ signs
    )


@derivative(_toggle_signs, "input")
def _(grad: Tensor, signs: int) -> Tensor:
    return _toggle_signs(grad, signs)


def with_signs(input: Tensor, signs: int) -> Tensor:
    return _toggle_signs(input, signs) if signs else input


@composite()
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, as a view; a real tensor is its own."""
    return _toggle_signs(input, CONJUGATED) if input.is_complex() else input


@composite()
def resolve_conj(input: Tensor) -> Tensor:
    """The tensor itself, or a plain copy if it is a lazy conjugate."""
    return clone(input) if input.is_conj() else input


@composite()
def resolve_neg(input: Tensor) -> Tensor:
    """The tensor itself, or a plain copy if it is a lazy negation."""
    return clone(input) if input.is_neg() else input


@composite(inplace=True)
def conj_physical(input: Tensor) -> Tensor:
    """The complex conjugate, in memory of its own; a real tensor is its own."""
    return clone(conj(input)) if input.is_complex() else input


@view("torch")
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor with the real and imaginary parts along a new last dimension."""
    if not input.is_complex() or input.is_conj():
        raise RuntimeError(
            "view_as_real needs a complex tensor that is no lazy conjugate; see resolve_conj()"
        )
    strides = (*(2 * step for step in input.stride()), 1)
    return _C.as_strided(
        input, (*input.shape, 2), strides, 2 * input.storage_offset(), input.dtype.to_real(), input._lazy
    )


@derivative(view_as_real, "input")
def _(grad: Tensor) -> Tensor:
    return view_as_complex(clone(grad, memory_format=contiguous_format))


@view("torch", autocast="cpu:float32")
def view_as_complex(input: Tensor) -> Tensor:
    """A complex view of a tensor whose last dimension holds each real part next to its imaginary part."""
    if input.dtype not in (dtypes.float32, dtypes.float64) or input.shape[-1:] != (2,):
        raise RuntimeError(
            f"view_as_complex needs float32 or float64 pairs, not {input.dtype} of {tuple(input.shape)}"
        )
    *strides, last = input.stride()
    spans = (input.storage_offset(), *(step for size, step in zip(input.shape, strides) if size > 1))
    if last != 1 or any(span % 2 for span in spans):
        raise RuntimeError(
            "view_as_complex needs a last stride of 1, and even other strides and offset; clone() first"
        )
    halved = [step // 2 for step in strides]
    return _C.as_strided(
        input, input.shape[:-1], halved, spans[0] // 2, input.dtype.to_complex(), input._lazy
    )


@derivative(view_as_complex, "input")
def _(grad: Tensor) -> Tensor:
    return view_as_real(resolve_conj(grad))


def _part(input: Tensor, index: int) -> Tensor:
    return view_as_real(with_signs(input, input._lazy & CONJUGATED)).select(-1, index)


@composite("torch Tensor.property")
def real(input: Tensor) -> Tensor:
    """A view of the real parts; a real tensor is its own."""
    return _part(input, 0) if input.is_complex() else input


@composite("torch Tensor.property")
def imag(input: Tensor) -> Tensor:
    """A view of a complex tensor's imaginary parts."""
    if not input.is_complex():
        raise RuntimeError(f"imag needs a complex tensor, but got one of {input.dtype}")
    return with_signs(_part(input, 1), NEGATED if input.is_conj() else 0)


@composite("Tensor.property torch:adjoint Tensor:adjoint")
def mH(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
    return conj(mT(input))


@composite("Tensor.property")
def H(input: Tensor) -> Tensor:
    """The conjugate transpose of a matrix."""
    if input.ndim not in (0, 2):
        raise RuntimeError(f"H needs a matrix, but the tensor has {input.ndim} dimensions; use mH")
    return conj(T(input))
