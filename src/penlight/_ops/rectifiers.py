"""Activations that are made of straight lines."""

from __future__ import annotations

from penlight._backends.portable import Array, ArrayModule
from penlight._ops.comparison import _where
from penlight._ops.registry import composite, derivative, primitive
from penlight._ops.rules import pointwise
from penlight._tensor import Tensor


@primitive(pointwise("relu", kinds="int float"), inplace="torch Tensor functional")
def relu(xp: ArrayModule, input: Array) -> Array:
    """`max(input, 0)`."""
    return xp.maximum(input, 0)


@derivative(relu, "input")
@composite()
def _relu_backward(grad: Tensor, result: Tensor) -> Tensor:
    return _where(result <= 0, 0, grad)


@composite("functional:relu")
def _functional_relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    return relu.in_place(input) if inplace else relu(input)
