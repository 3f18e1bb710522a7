"""Powers and roots."""

from __future__ import annotations

from penlight._core import dtypes, return_types
from penlight._core.dtypes import dtype, kind_of
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Number
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, require_kind
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray, Spec
from penlight._ops.pointwise.common import common_type, tensor_like, unary
from penlight._ops.pointwise.comparison import _where
from penlight._ops.shape.copies import zero_gradient


@unary()
def sqrt(xp: ArrayModule, input: PromotedArray) -> Array:
    """The square root."""
    return xp.sqrt(input)


@derivative(sqrt, "input")
@composite()
def _sqrt_backward(grad: Tensor, result: Tensor) -> Tensor:
    return grad / (2 * result.conj())


@unary(autocast="cuda:float32")
def rsqrt(xp: ArrayModule, input: PromotedArray) -> Array:
    """`1 / sqrt(input)`."""
    return 1 / xp.sqrt(input)


@derivative(rsqrt, "input")
@composite()
def _rsqrt_backward(grad: Tensor, result: Tensor) -> Tensor:
    return -0.5 * grad * (result * result * result).conj()


_common = pointwise("square")


def _square_rule(input: Tensor) -> Spec:
    spec = _common(input)
    return Spec(spec.shape, common_type(input, 2), strides=spec.strides)


@primitive(_square_rule, inplace="torch Tensor")
def square(xp: ArrayModule, input: PromotedArray) -> Array:
    """`input * input`."""
    return input * input


@derivative(square, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    return _fixed_power_backward(grad, input, 2)


@primitive(pointwise("pow"))
def _fixed_power(xp: ArrayModule, input: Array, exponent: Number) -> Array:
    """A power of real numbers, where the exponent is not a tensor and so can choose the method."""
    return xp.sqrt(input) ** (2 * exponent) if exponent in (0.5, -0.5) else input**exponent


@derivative(_fixed_power, "input")
@composite()
def _fixed_power_backward(grad: Tensor, input: Tensor, exponent: Number) -> Tensor:
    return grad * (exponent * pow(input, exponent - 1)).conj() if exponent else zero_gradient(grad)


@primitive(pointwise("pow", 2))
def _pow(xp: ArrayModule, input: ArrayOperand, exponent: ArrayOperand) -> Array:
    if input.dtype.kind == "b":
        return input | ~exponent
    if input.dtype.kind != "i":
        return xp.power(input, exponent)
    # A negative power of an integer rounds to zero, unless the base is 1 or -1.
    negative = exponent < 0
    return xp.where(negative & (abs(input) != 1), 0, input ** xp.where(negative, exponent & 1, exponent))


@derivative(_pow, "input")
def _(grad: Tensor, input: Tensor, exponent: Operand) -> Tensor:
    if not isinstance(exponent, Tensor):
        return _fixed_power_backward(grad, input, exponent)
    exponent = exponent.to(grad.dtype)
    return _where(exponent == 0, 0, grad * (exponent * _pow(input, exponent - 1)).conj())


@derivative(_pow, "exponent")
def _(grad: Tensor, input: Operand, exponent: Tensor, result: Tensor) -> Tensor:
    base = tensor_like(input, result)
    stays_zero = (base == 0) & exponent.isreal() & (exponent.real >= 0)
    return grad * _where(stays_zero, 0, result * base.log()).conj()


@composite(inplace=True, autocast="cuda:float32")
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input` to the power `exponent`."""
    if isinstance(exponent, Tensor):
        require_kind("pow", common_type(input, exponent), "int float complex")
        return _pow(input, exponent)
    if not isinstance(input, Tensor):
        raise TypeError("pow needs a tensor as its base or its exponent")
    if input.is_floating_point() and not isinstance(exponent, complex):
        return _fixed_power(input, exponent)
    if isinstance(exponent, int) and exponent < 0 and not input.is_complex():
        raise RuntimeError(f"integers cannot be raised to the power {exponent}; convert to a floating type")
    return square(input) if type(exponent) is int and exponent == 2 else _pow(input, exponent)


def _wide_type(input: Operand, exponent: Operand) -> dtype:
    return dtypes.complex128 if common_type(input, exponent).is_complex else dtypes.float64


@composite()
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow`, in float64 or complex128."""
    wide = _wide_type(input, exponent)
    return pow(*(value.to(wide) if isinstance(value, Tensor) else value for value in (input, exponent)))


@composite("Tensor", tags="writes")
def float_power_(input: Tensor, exponent: Operand) -> Tensor:
    """`float_power` in place, for a tensor that already has the result's dtype."""
    wide = _wide_type(input, exponent)
    if input.dtype is not wide:
        raise RuntimeError(f"float_power_ gives {wide}, which cannot be stored in a tensor of {input.dtype}")
    return pow.in_place(input, exponent)


@composite(inplace="torch Tensor")
def ldexp(input: Tensor, other: Tensor) -> Tensor:
    """`input * 2 ** other`."""
    if not (input.is_floating_point() and kind_of(other.dtype) == "int"):
        return input * pow(2.0, other)
    # The power can be out of range where the product is not, so it is applied in halves.
    half, wide = other >> 1, dtypes.float64
    scaled = input.to(wide) * half.to(wide).clamp(-1070, 1020).exp2()
    return (scaled * (other - half).to(wide).clamp(-1070, 1020).exp2()).to(input.dtype)


def _frexp_rule(input: Tensor) -> tuple[Spec, Spec]:
    require_kind("frexp", input.dtype, "float")
    mantissas = _common(input)
    return mantissas, Spec(input.shape, dtypes.int32, strides=mantissas.strides)


@primitive(_frexp_rule, batching="elementwise")
def _frexp(xp: ArrayModule, input: Array) -> tuple[Array, Array]:
    return xp.frexp(input)


@derivative(_frexp, "input")
def _(grad: tuple[Tensor, None], result: tuple[Tensor, Tensor]) -> Tensor:
    return ldexp(grad[0], -result[1])


@composite()
def frexp(input: Tensor) -> tuple[Tensor, Tensor]:
    """Mantissas of magnitude 0.5 to 1, and the powers of two that scale them to `input`."""
    return return_types.frexp(*_frexp(input))


@primitive(pointwise("hypot", 2, kinds="float"), inplace=True)
def hypot(xp: ArrayModule, input: PromotedArray, other: PromotedArray) -> Array:
    """`sqrt(input ** 2 + other ** 2)`, without overflow in the squares."""
    return xp.hypot(input, other)


@derivative(hypot, "input")
def _(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return grad * (input / result)


@derivative(hypot, "other")
def _(grad: Tensor, other: Tensor, result: Tensor) -> Tensor:
    return grad * (other / result)
