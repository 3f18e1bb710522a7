"""The primitives of curved activations. activations.py has the public forms of those that take options."""

from __future__ import annotations

import math

from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import pointwise, widened
from penlight._dispatch.spec import Array, ArrayModule
from penlight._ops.pointwise.common import by_element, twin
from penlight._ops.pointwise.comparison import _where

# GELU's tanh form is x sigmoid(x (_GELU_LINEAR + _GELU_CUBIC x^2)).
_GELU_LINEAR = math.sqrt(8 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


@primitive(pointwise("gelu", kinds="float"))
def _gelu(xp: ArrayModule, input: Array) -> Array:
    return input * by_element(xp, math.erfc, -input * math.sqrt(0.5)) / 2


@derivative(_gelu, "input")
@composite()
def _gelu_backward(grad: Tensor, input: Tensor) -> Tensor:
    x = widened(input)
    density = (-0.5 * x * x).exp() / math.sqrt(2 * math.pi)
    return (grad * ((1 + (x * math.sqrt(0.5)).erf()) / 2 + x * density)).to(grad.dtype)


@primitive(pointwise("gelu", kinds="float"))
def _tanh_gelu(xp: ArrayModule, input: Array) -> Array:
    return input / (1 + xp.exp(-input * (_GELU_LINEAR + _GELU_CUBIC * input * input)))


@derivative(_tanh_gelu, "input")
@composite()
def _tanh_gelu_backward(grad: Tensor, input: Tensor) -> Tensor:
    x = widened(input)
    gate = (x * (_GELU_LINEAR + _GELU_CUBIC * x * x)).sigmoid()
    return (grad * (gate + gate * (1 - gate) * x * (_GELU_LINEAR + 3 * _GELU_CUBIC * x * x))).to(grad.dtype)


@primitive(pointwise("silu", kinds="float complex"), inplace=True)
def _silu(xp: ArrayModule, input: Array) -> Array:
    return input / (1 + xp.exp(-input))


@derivative(_silu, "input")
@composite()
def _silu_backward(grad: Tensor, input: Tensor) -> Tensor:
    gate = widened(input).sigmoid()
    return (grad * (gate + gate * (1 - gate) * input).conj()).to(grad.dtype)


@primitive(pointwise("mish", kinds="float"), inplace=True)
def _mish(xp: ArrayModule, input: Array) -> Array:
    return input * xp.tanh(xp.logaddexp(0, input))


@derivative(_mish, "input")
@composite()
def _mish_backward(grad: Tensor, input: Tensor) -> Tensor:
    x = widened(input)
    gate = (-logsigmoid(-x)).tanh()
    return (grad * (gate + x * (1 - gate * gate) * x.sigmoid())).to(grad.dtype)


@primitive(pointwise("elu", kinds="float"), inplace=True)
def _elu(xp: ArrayModule, input: Array, depth: float, gain: float, rate: float) -> Array:
    """ELU, CELU and SELU are all of this form."""
    return xp.where(input <= 0, depth * xp.expm1(input * rate), input * gain)


@derivative(_elu, "input")
@composite()
def _elu_backward(grad: Tensor, input: Tensor, depth: float, gain: float, rate: float) -> Tensor:
    curve = depth * rate * (widened(input).clamp_max(0) * rate).exp()
    return (grad * _where(input <= 0, curve, gain)).to(grad.dtype)


_elu_from_result = twin(_elu)


@derivative(_elu_from_result, "input")
@composite()
def _elu_backward_from_result(grad: Tensor, result: Tensor, depth: float, gain: float, rate: float) -> Tensor:
    return (grad * _where(result <= 0, (widened(result) + depth) * rate, gain)).to(grad.dtype)


@primitive(pointwise("softplus", kinds="float"), "functional", autocast="cuda:float32")
def softplus(xp: ArrayModule, input: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * input)) / beta`, and `input` itself where `beta * input` passes `threshold`."""
    return xp.where(input * beta > threshold, input, xp.logaddexp(0, input * beta) / beta)


@derivative(softplus, "input")
@composite()
def _softplus_backward(grad: Tensor, input: Tensor, beta: float, threshold: float) -> Tensor:
    scaled = widened(input) * beta
    return _where(scaled > threshold, grad, grad * scaled.sigmoid()).to(grad.dtype)


@primitive(pointwise("logsigmoid", kinds="float"), "functional")
def logsigmoid(xp: ArrayModule, input: Array) -> Array:
    """`log(sigmoid(input))`, without underflow."""
    return -xp.logaddexp(0, -input)


@derivative(logsigmoid, "input")
@composite()
def _logsigmoid_backward(grad: Tensor, input: Tensor) -> Tensor:
    return grad * (-input).sigmoid()
