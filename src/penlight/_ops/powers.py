"""Powers and roots."""

from __future__ import annotations

from penlight import _dtypes
from penlight._backends.portable import Array, ArrayModule, ArrayOperand, PromotedArray, Spec
from penlight._ops._elementwise import common_type, no_slope, tensor_like, unary
from penlight._ops.comparison import _where
from penlight._ops.division import reciprocal
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import kind_of, pointwise, require_kind
from penlight._tensor import Operand, Tensor


@unary()
def sqrt(xp: ArrayModule, input: PromotedArray) -> Array:
    """The square root."""
    return xp.sqrt(input)


@derivative(sqrt, "input")
@composite()
def _sqrt_backward(grad: Tensor, result: Tensor) -> Tensor:
    return grad / (2 * result.conj())


@unary()
def rsqrt(xp: ArrayModule, input: PromotedArray) -> Array:
    """`1 / sqrt(input)`."""
    return 1 / xp.sqrt(input)


@derivative(rsqrt, "input")
@composite()
def _rsqrt_backward(grad: Tensor, result: Tensor) -> Tensor:
    return -0.5 * grad * _cube(result).conj()


_common = pointwise("square")


def _square_rule(input: Tensor) -> Spec:
    spec = _common(input)
    return Spec(spec.shape, common_type(input, 2), strides=spec.strides)


@primitive(_square_rule, inplace="torch Tensor")
def square(xp: ArrayModule, input: PromotedArray) -> Array:
    """`input * input`."""
    return input * input


@derivative(square, "input")
@composite()
def _square_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (2 * input).conj()


@primitive(pointwise("pow"))
def _cube(xp: ArrayModule, input: Array) -> Array:
    return input * input * input


@derivative(_cube, "input")
@composite()
def _cube_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (3 * square(input)).conj()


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
        return grad * (exponent * pow(input, exponent - 1)).conj() if exponent else no_slope(grad)
    exponent = exponent.to(grad.dtype)
    return _where(exponent == 0, 0, grad * (exponent * _pow(input, exponent - 1)).conj())


@derivative(_pow, "exponent")
def _(grad: Tensor, input: Operand, exponent: Tensor, result: Tensor) -> Tensor:
    base = tensor_like(input, result)
    stays_zero = (base == 0) & exponent.isreal() & (exponent.real >= 0)
    return grad * _where(stays_zero, 0, result * base.log()).conj()


_SHORTCUTS = {2: square, 3: _cube, 0.5: sqrt, -0.5: rsqrt, -1: reciprocal, 1: lambda input: input.clone()}


@composite(inplace=True)
def pow(input: Operand, exponent: Operand) -> Tensor:
    """`input` to the power `exponent`."""
    if isinstance(exponent, Tensor):
        require_kind("pow", common_type(input, exponent), "int float complex")
        return _pow(input, exponent)
    if not isinstance(input, Tensor):
        raise TypeError("pow needs a tensor as its base or its exponent")
    if input.is_floating_point():
        if exponent in _SHORTCUTS and not isinstance(exponent, complex):
            return _SHORTCUTS[exponent](input)
    elif isinstance(exponent, int) and exponent < 0 and kind_of(input.dtype) != "complex":
        raise RuntimeError(f"integers cannot be raised to the power {exponent}; convert to a floating type")
    return _pow(input, exponent)


@composite()
def float_power(input: Operand, exponent: Operand) -> Tensor:
    """`pow`, in float64 or complex128."""
    wide = _dtypes.complex128 if common_type(input, exponent).is_complex else _dtypes.float64
    return pow(*(value.to(wide) if isinstance(value, Tensor) else value for value in (input, exponent)))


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
