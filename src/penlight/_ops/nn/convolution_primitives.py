"""Convolution and its two adjoints. They are each other's derivatives, so every order stays on their kernels.

Each is told the spatial `size` of its result, and `padding` is only what comes before the input: whatever
else the kernel reaches counts as zero. The ops in convolution.py check the arguments.
"""

from __future__ import annotations

from math import prod
from typing import Any

from penlight._core import value_types
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import derivative, primitive
from penlight._dispatch.rules import format_strides, require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.nn.convolution_taps import taps


def _spec(shape: Ints, channels_last: bool, first: Tensor, *others: Tensor | None) -> Spec:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise RuntimeError(
                f"convolution needs its input, weight and bias in one dtype, but got {first.dtype} and "
                f"{other.dtype}; convert one with to()"
            )
    require_kind("convolution", first.dtype, "int float complex")
    format = value_types.channels_last if len(shape) == 4 else value_types.channels_last_3d
    return Spec(shape, first.dtype, strides=format_strides(shape, format) if channels_last else None)


def _forward_rule(input: Tensor, weight: Tensor, bias: Tensor | None, size: Ints, *options: Any) -> Spec:
    *_, channels_last = options
    return _spec((input.shape[0], weight.shape[0], *size), channels_last, input, weight, bias)


def _transposed_rule(input: Tensor, weight: Tensor, bias: Tensor | None, size: Ints, *options: Any) -> Spec:
    *_, groups, channels_last = options
    return _spec((input.shape[0], weight.shape[1] * groups, *size), channels_last, input, weight, bias)


def _weight_rule(input: Tensor, gradient: Tensor, size: Ints, *options: Any) -> Spec:
    *_, groups, channels_last = options
    return _spec((gradient.shape[1], input.shape[1] // groups, *size), channels_last, input, gradient)


def _matrices(images: Array, groups: int) -> Array:
    """As (batch, group, channel, pixel)."""
    batch, channels, *size = images.shape
    return images.reshape(batch, groups, channels // groups, prod(size))


def _tap_matrices(weight: Array, tap: Ints, groups: int) -> Array:
    """As (group, output channel, input channel). The copy lets NumPy hand them to BLAS."""
    return weight[(..., *tap)].reshape(groups, len(weight) // groups, weight.shape[1]).copy()


def _biases(xp: ArrayModule, shape: Ints, like: Array, bias: Array | None) -> Array:
    result = xp.zeros(shape, like.dtype)
    return result if bias is None else result + bias.reshape(shape[1], *[1] * (len(shape) - 2))


@primitive(_forward_rule, needs="blas", tangent="input*weight + bias", batching="convolution")
def _conv_forward(
    xp: ArrayModule,
    input: Array,
    weight: Array,
    bias: Array | None,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Array:
    """`result[o] = bias + sum over k of weight[k] @ input[o * stride + k * dilation - padding]`."""
    result = _biases(xp, (len(input), len(weight), *size), input, bias)
    for tap, read, written in taps(input.shape[2:], size, weight.shape[2:], stride, padding, dilation):
        part = result[(..., *written)]
        part += (_tap_matrices(weight, tap, groups) @ _matrices(input[(..., *read)], groups)).reshape(
            part.shape
        )
    return result


@primitive(_transposed_rule, needs="blas", tangent="input*weight + bias", batching="convolution")
def _conv_transposed(
    xp: ArrayModule,
    input: Array,
    weight: Array,
    bias: Array | None,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Array:
    """The transpose of `_conv_forward` as a function of its input, plus a bias."""
    result = _biases(xp, (len(input), weight.shape[1] * groups, *size), input, bias)
    for tap, written, read in taps(size, input.shape[2:], weight.shape[2:], stride, padding, dilation):
        part, matrices = result[(..., *written)], _tap_matrices(weight, tap, groups).swapaxes(1, 2)
        part += (matrices @ _matrices(input[(..., *read)], groups)).reshape(part.shape)
    return result


@primitive(_weight_rule, needs="blas", tangent="input*gradient")
def _conv_weight_gradient(
    xp: ArrayModule,
    input: Array,
    gradient: Array,
    size: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Array:
    """The transpose of `_conv_forward` as a function of its weight."""
    result = xp.zeros((gradient.shape[1], input.shape[1] // groups, *size), input.dtype)
    for tap, read, written in taps(input.shape[2:], gradient.shape[2:], size, stride, padding, dilation):
        values, slopes = _matrices(input[(..., *read)], groups), _matrices(gradient[(..., *written)], groups)
        for image_slopes, image_values in zip(slopes, values):
            result[(..., *tap)] += (image_slopes @ image_values.swapaxes(1, 2)).reshape(result.shape[:2])
    return result


@derivative(_conv_forward, "input")
def _(
    grad: Tensor,
    input_shape: Ints,
    weight: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_transposed(
        grad, weight.conj(), None, input_shape[2:], stride, padding, dilation, groups, channels_last
    )


@derivative(_conv_forward, "weight")
def _(
    grad: Tensor,
    input: Tensor,
    weight_shape: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_weight_gradient(
        input.conj(), grad, weight_shape[2:], stride, padding, dilation, groups, channels_last
    )


@derivative(_conv_transposed, "input")
def _(
    grad: Tensor,
    input_shape: Ints,
    weight: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_forward(
        grad, weight.conj(), None, input_shape[2:], stride, padding, dilation, groups, channels_last
    )


@derivative(_conv_transposed, "weight")
def _(
    grad: Tensor,
    input: Tensor,
    weight_shape: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_weight_gradient(
        grad, input.conj(), weight_shape[2:], stride, padding, dilation, groups, channels_last
    )


@derivative(_conv_forward, "bias")
@derivative(_conv_transposed, "bias")
def _(grad: Tensor) -> Tensor:
    return grad.sum((0, *range(2, grad.ndim)))


@derivative(_conv_weight_gradient, "input")
def _(
    grad: Tensor,
    input_shape: Ints,
    gradient: Tensor,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_transposed(
        gradient.conj(), grad, None, input_shape[2:], stride, padding, dilation, groups, channels_last
    )


@derivative(_conv_weight_gradient, "gradient")
def _(
    grad: Tensor,
    input: Tensor,
    gradient_shape: Ints,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: int,
    channels_last: bool,
) -> Tensor:
    return _conv_forward(
        input.conj(), grad, None, gradient_shape[2:], stride, padding, dilation, groups, channels_last
    )
