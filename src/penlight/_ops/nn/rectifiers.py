"""The primitives of activations that are made of straight lines. activations.py has their public forms."""

from __future__ import annotations

from penlight._core.tensor import Operand, Tensor
from penlight._core.value_types import Number
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise
from penlight._dispatch.spec import Array, ArrayModule, ArrayOperand, PromotedArray
from penlight._ops.pointwise.common import twin
from penlight._ops.pointwise.comparison import _where


@primitive(pointwise("relu", kinds="int float"), inplace="torch Tensor functional")
def relu(xp: ArrayModule, input: Array) -> Array:
    """`max(input, 0)`."""
    return xp.maximum(input, 0)


@derivative(relu, "input")
@composite()
def _relu_backward(grad: Tensor, result: Tensor) -> Tensor:
    return _where(result <= 0, 0, grad)


@primitive(pointwise("hardtanh", 3, kinds="int float"))
def _hardtanh(xp: ArrayModule, input: PromotedArray, low: ArrayOperand, high: ArrayOperand) -> Array:
    return xp.clip(input, low, high)


@derivative(_hardtanh, "input")
@composite()
def _hardtanh_backward(grad: Tensor, input: Tensor, low: Number, high: Number) -> Tensor:
    return _where((input > low) & (input < high), grad, 0)


_hardtanh_from_result = twin(_hardtanh)


@derivative(_hardtanh_from_result, "input")
def _(grad: Tensor, result: Tensor, low: Number, high: Number) -> Tensor:
    return _hardtanh_backward(grad, result, low, high)


@primitive(pointwise("leaky_relu", 2), inplace=True)
def _leaky_relu(xp: ArrayModule, input: PromotedArray, slope: ArrayOperand) -> Array:
    return xp.where(input > 0, input, input * slope)


@derivative(_leaky_relu, "input")
@composite()
def _leaky_relu_backward(grad: Tensor, input: Tensor, slope: Operand) -> Tensor:
    return _where(input > 0, grad, grad * slope)


@derivative(_leaky_relu, "slope")
@composite()
def _slope_backward(grad: Tensor, input: Tensor) -> Tensor:
    return _where(input > 0, 0, grad * input)


_leaky_relu_from_result = twin(_leaky_relu)


@derivative(_leaky_relu_from_result, "input")
def _(grad: Tensor, result: Tensor, slope: Number) -> Tensor:
    return _leaky_relu_backward(grad, result, slope)


@primitive(pointwise("hardsigmoid", kinds="float"), inplace=True)
def _hardsigmoid(xp: ArrayModule, input: Array) -> Array:
    return xp.clip(input + 3, 0, 6) / 6


@derivative(_hardsigmoid, "input")
@composite()
def _hardsigmoid_backward(grad: Tensor, input: Tensor) -> Tensor:
    return _where(input.abs() < 3, grad / 6, 0)


@primitive(pointwise("hardswish", kinds="float"), inplace=True)
def _hardswish(xp: ArrayModule, input: Array) -> Array:
    return input * xp.clip(input + 3, 0, 6) / 6


@derivative(_hardswish, "input")
@composite()
def _hardswish_backward(grad: Tensor, input: Tensor) -> Tensor:
    return _where(input <= -3, 0, _where(input < 3, grad * (input / 3 + 0.5), grad))
