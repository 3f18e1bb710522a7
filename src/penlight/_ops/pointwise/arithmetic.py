"""Elementwise arithmetic."""

from __future__ import annotations

from collections.abc import Callable

from penlight._core import dtypes
from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Number
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import can_cast, pointwise, require_kind
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray, Spec


def conjugate(value: Operand) -> Operand:
    """Gradients of complex functions multiply by the conjugate of the slope."""
    return value.conj() if isinstance(value, Tensor) else value.conjugate()


_add_rule = pointwise("add", 2, numbers_alone=True)


def _scaled_sum(input: Operand, other: Operand, alpha: Number) -> Spec:
    spec = _add_rule(input, other)
    scale = {float: dtypes.float32, complex: dtypes.complex64}.get(type(alpha), dtypes.bool)
    if not can_cast(scale, spec.dtype) or (isinstance(alpha, bool) and spec.dtype is not dtypes.bool):
        raise RuntimeError(f"alpha={alpha} cannot scale a result of {spec.dtype}")
    return spec


def _scaled_difference(input: Operand, other: Operand, alpha: Number) -> Spec:
    if any(getattr(value, "dtype", type(value)) in (bool, dtypes.bool) for value in (input, other)):
        raise RuntimeError("sub does not take bool operands; use ^ or ~ for logic")
    return _scaled_sum(input, other, alpha)


@primitive(_scaled_sum, inplace=True)
def add(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand, *, alpha: Number = 1) -> Array:
    """`input + alpha * other`."""
    return input + (other if alpha == 1 else xp.asarray(alpha).astype(other.dtype) * other)


@primitive(_scaled_difference, "torch Tensor torch:subtract Tensor:subtract", inplace=True)
def sub(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand, *, alpha: Number = 1) -> Array:
    """`input - alpha * other`."""
    return input - (other if alpha == 1 else xp.asarray(alpha).astype(other.dtype) * other)


@derivative(add, "input")
@derivative(sub, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@derivative(add, "other")
def _(grad: Tensor, alpha: Number) -> Tensor:
    return grad if alpha == 1 else grad * conjugate(alpha)


@derivative(sub, "other")
def _(grad: Tensor, alpha: Number) -> Tensor:
    return grad * conjugate(-alpha)


@primitive(
    pointwise("mul", 2, numbers_alone=True), "torch Tensor torch:multiply Tensor:multiply", inplace=True
)
def mul(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input * other`."""
    return input * other


@derivative(mul, "input")
def _(grad: Tensor, other: Operand) -> Tensor:
    return grad * conjugate(other)


@derivative(mul, "other")
def _(grad: Tensor, input: Operand) -> Tensor:
    return grad * conjugate(input)


@primitive(pointwise("true_divide", 2, promote="float", numbers_alone=True), inplace=True)
def true_divide(xp: ArrayModule, input: ArrayOperand, other: ArrayOperand) -> Array:
    """`input / other`, with a fractional result for integers too."""
    return input / other


@derivative(true_divide, "input")
def _(grad: Tensor, other: Operand) -> Tensor:
    return grad / conjugate(other)


@derivative(true_divide, "other")
@composite()
def _divisor_backward(grad: Tensor, input: Operand, other: Tensor) -> Tensor:
    return -grad * conjugate(input / other / other)


@primitive(
    pointwise("neg", kinds="int float complex"),
    "torch Tensor torch:negative Tensor:negative",
    inplace="torch Tensor torch:negative Tensor:negative",
)
def neg(xp: ArrayModule, input: Array) -> Array:
    """`-input`."""
    return -input


@derivative(neg, "input")
def _(grad: Tensor) -> Tensor:
    return -grad


@composite()
def positive(input: Tensor) -> Tensor:
    """`+input`, which is the tensor itself."""
    if input.dtype is dtypes.bool:
        raise RuntimeError("positive does not take a bool tensor; convert it to a number type first")
    return input


@composite("torch")
def rsub(input: Tensor, other: Operand, alpha: Number = 1) -> Tensor:
    """`other - alpha * input`."""
    return sub(other, input, alpha=alpha)


def _scaled_product(name: str, kinds: str) -> Callable[..., Spec]:
    common = pointwise(name, 3, kinds=kinds)

    def rule(input: Tensor, tensor1: Tensor, tensor2: Tensor, value: Number) -> Spec:
        spec = common(input, tensor1, tensor2)
        if isinstance(value, complex) and value.imag and not spec.dtype.is_complex:
            raise RuntimeError(f"{name}: value={value} cannot scale a result of {spec.dtype}")
        return spec

    return rule


@primitive(_scaled_product("addcmul", "int float complex"), inplace=True, autocast="cuda:widest")
def addcmul(
    xp: ArrayModule,
    input: PromotedArray,
    tensor1: PromotedArray,
    tensor2: PromotedArray,
    *,
    value: Number = 1,
) -> Array:
    """`input + value * tensor1 * tensor2`."""
    return input + xp.asarray(value).astype(input.dtype) * tensor1 * tensor2


@primitive(_scaled_product("addcdiv", "float complex"), inplace=True, autocast="cuda:widest")
def addcdiv(
    xp: ArrayModule,
    input: PromotedArray,
    tensor1: PromotedArray,
    tensor2: PromotedArray,
    *,
    value: Number = 1,
) -> Array:
    """`input + value * tensor1 / tensor2`."""
    return input + xp.asarray(value).astype(input.dtype) * tensor1 / tensor2


@derivative(addcmul, "input")
@derivative(addcdiv, "input")
def _(grad: Tensor) -> Tensor:
    return grad


@derivative(addcmul, "tensor1")
def _(grad: Tensor, tensor2: Tensor, value: Number) -> Tensor:
    return grad * conjugate(tensor2 * value)


@derivative(addcmul, "tensor2")
def _(grad: Tensor, tensor1: Tensor, value: Number) -> Tensor:
    return grad * conjugate(tensor1 * value)


@derivative(addcdiv, "tensor1")
def _(grad: Tensor, tensor2: Tensor, value: Number) -> Tensor:
    return grad * conjugate(value / tensor2)


@derivative(addcdiv, "tensor2")
def _(grad: Tensor, tensor1: Tensor, tensor2: Tensor, value: Number) -> Tensor:
    return grad * conjugate(tensor1 / tensor2 / tensor2 * -value)


@primitive(pointwise("lerp", 3, kinds="float complex"))
def _lerp(xp: ArrayModule, input: PromotedArray, end: PromotedArray, weight: ArrayOperand) -> Array:
    # Working from the nearer end makes weights of 0 and 1 exact.
    span = end - input
    return xp.where(abs(weight) < 0.5, input + weight * span, end + (weight - 1) * span)


@derivative(_lerp, "input")
def _(grad: Tensor, weight: Operand) -> Tensor:
    return grad * conjugate(1 - weight)


@derivative(_lerp, "end")
def _(grad: Tensor, weight: Operand) -> Tensor:
    return grad * conjugate(weight)


@derivative(_lerp, "weight")
def _(grad: Tensor, input: Tensor, end: Tensor) -> Tensor:
    return grad * conjugate(end - input)


@composite(inplace=True)
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """`input + weight * (end - input)`."""
    for name, value in (("end", end), ("weight", weight)):
        if isinstance(value, Tensor) and value.dtype is not input.dtype and (name == "end" or value.ndim):
            raise RuntimeError(f"lerp needs {name} in the dtype of input, {input.dtype}, not {value.dtype}")
    require_kind("lerp", input.dtype, "float complex")
    return _lerp(input, end, weight)
