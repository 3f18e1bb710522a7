"""Magnitudes, signs and phases, and complex numbers made from them."""

from __future__ import annotations

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import floating, pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray, Spec
from penlight._ops.pointwise.common import ORDERED, unary
from penlight._ops.pointwise.comparison import _where
from penlight._ops.shape.copies import zero_gradient


@unary("absolute", promote="real", kinds="int float complex")
def abs(xp: ArrayModule, input: Array) -> Array:
    """The magnitude."""
    return xp.abs(input)


@derivative(abs, "input")
@composite()
def _abs_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * sgn(input)


@primitive(pointwise("sign", kinds=ORDERED), inplace=True)
def sign(xp: ArrayModule, input: Array) -> Array:
    """1 for a positive element, -1 for a negative one, and 0 for zero and NaN."""
    return (input > 0).astype(xp.int8) - (input < 0)


derivative(sign, "input")(zero_gradient)


@primitive(pointwise("sgn"))
def _direction(xp: ArrayModule, input: Array) -> Array:
    return xp.where(input == 0, 0, input / xp.abs(input))


@derivative(_direction, "input")
def _(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return _where(input == 0, 0, (grad - result * result * grad.conj()) / (2 * abs(input)))


@composite(inplace=True)
def sgn(input: Tensor) -> Tensor:
    """`input / abs(input)`, and zero at zero: `sign`, extended to complex numbers."""
    return _direction(input) if input.is_complex() else sign(input)


@primitive(pointwise("signbit", promote="compare", kinds=ORDERED))
def signbit(xp: ArrayModule, input: Array) -> Array:
    """Which elements have their sign bit set, as -0.0 has."""
    return xp.signbit(input)


@primitive(pointwise("copysign", 2, promote="float", kinds=ORDERED), inplace=True)
def copysign(xp: ArrayModule, input: PromotedArray, other: ArrayOperand) -> Array:
    """The magnitude of `input` with the sign of `other`."""
    return xp.copysign(input, other)


@derivative(copysign, "input")
def _(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return grad * (sign(input) * sign(result))


derivative(copysign, "other")(zero_gradient)

_pair = pointwise("heaviside", 2, kinds=ORDERED)


def _heaviside_rule(input: Tensor, values: Tensor) -> Spec:
    if input.dtype is not values.dtype:
        raise RuntimeError(f"heaviside needs tensors of one dtype, but got {input.dtype} and {values.dtype}")
    return _pair(input, values)


@primitive(_heaviside_rule, inplace=True, batching="elementwise")
def heaviside(xp: ArrayModule, input: Array, values: Array) -> Array:
    """1 where `input` is positive, `values` where it is zero, and 0 elsewhere."""
    return xp.where(input == 0, values, input > 0)


_magnitudes = pointwise("angle", promote="real")


def _angle_rule(input: Tensor) -> Spec:
    spec = _magnitudes(input)
    return Spec(spec.shape, floating(spec.dtype), strides=spec.strides, operands=floating(input.dtype))


@primitive(_angle_rule, batching="elementwise")
def angle(xp: ArrayModule, input: PromotedArray) -> Array:
    """The phase in radians, which is pi for a negative real number."""
    return xp.angle(input if input.dtype.kind == "c" else input + 0)  # the sum makes -0.0 positive


@derivative(angle, "input")
def _(grad: Tensor, input: Tensor) -> Tensor:
    if not input.is_complex():
        return zero_gradient(grad)
    return _where(input == 0, 0, grad * 1j * input / abs(input).square())


_parts = pointwise("complex", 2)


def _check_parts(name: str, first: Tensor, second: Tensor) -> None:
    if first.dtype is not second.dtype or first.dtype not in (dtypes.float32, dtypes.float64):
        raise RuntimeError(
            f"{name} needs two tensors of float32 or two of float64, but got {first.dtype} and {second.dtype}"
        )


def _complex_rule(real: Tensor, imag: Tensor) -> Spec:
    _check_parts("complex", real, imag)
    spec = _parts(real, imag)
    return Spec(spec.shape, spec.dtype.to_complex(), strides=spec.strides)


@primitive(_complex_rule, batching="elementwise")
def _complex(xp: ArrayModule, real: Array, imag: Array) -> Array:
    # Arithmetic with 1j would turn an infinite part into NaN.
    pairs = xp.stack(xp.broadcast_arrays(real, imag), axis=-1)
    return pairs.view(xp.result_type(real, xp.complex64))[..., 0]


@derivative(_complex, "real", "imag")
def _(grad: Tensor) -> tuple[Tensor, Tensor]:
    return grad.real, grad.imag


@composite("torch")
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these parts. `out` must have their precision."""
    if out is not None and out.dtype.to_real() is not real.dtype:
        raise RuntimeError(f"parts of {real.dtype} need an out= of the same precision, not of {out.dtype}")
    return _complex(real, imag, out=out)


@composite("torch", autocast="cpu:float32")
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these magnitudes and phases."""
    _check_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin(), out=out)
