"""Convolution and its adjoints. cuDNN only ever sees contiguous images and weights."""

from __future__ import annotations

from functools import lru_cache
from math import prod
from typing import Any

from penlight import _C
from penlight._backends.cuda.cudnn.graph import Graph, Part
from penlight._backends.cuda.cudnn.library import MOST_ELEMENTS, allows_tf32, compute_type, cudnn, is_enabled
from penlight._backends.cuda.launch import FLOATS
from penlight._backends.cuda.memory import empty
from penlight._core.dtypes import dtype, float32, float64
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.kernels import tuned
from penlight._dispatch.spec import Spec
from penlight._ops.nn.convolution_primitives import _conv_forward, _conv_transposed, _conv_weight_gradient
from penlight._ops.shape.padding import constant_pad_nd

# The prefix of each operation's attributes, and its names for the images, the weight and the outputs.
_OPERATIONS = {
    "FORWARD": ("FORWARD", "X", "W", "Y"),
    "BACKWARD_DATA": ("BWD_DATA", "DX", "W", "DY"),
    "BACKWARD_FILTER": ("BWD_FILTER", "X", "DW", "DY"),
}


@lru_cache(maxsize=1024)
def _graph(
    operation: str, kind: dtype, shapes: tuple[Ints, ...], steps: tuple[Ints, ...], tf32: bool
) -> Graph | None:
    """cuDNN finds the groups from the channels of the images and of the weight."""
    if len(shapes[0]) == 3:
        flat = tuple((*shape[:2], 1, shape[2]) for shape in shapes)
        return _graph(
            operation, kind, flat, tuple((fill, *step) for fill, step in zip((1, 0, 1), steps)), tf32
        )
    graph, (prefix, *names), (stride, padding, dilation) = Graph(), _OPERATIONS[operation], steps
    settings = Part(
        "CONVOLUTION",
        COMP_TYPE=("DATA_TYPE", compute_type(kind)),
        CONV_MODE=("CONVOLUTION_MODE", cudnn.CROSS_CORRELATION),
        SPATIAL_DIMS=("INT64", len(stride)),
        PRE_PADDINGS=("INT64", *padding),
        POST_PADDINGS=("INT64", *padding),
        DILATIONS=("INT64", *dilation),
        FILTER_STRIDES=("INT64", *stride),
    )
    factor = "DOUBLE" if kind is float64 else "FLOAT"
    attributes = {name: graph.memory(shape, kind) for name, shape in zip(names, shapes)}
    graph.operations.append(
        Part(
            f"OPERATION_CONVOLUTION_{operation}",
            f"OPERATION_CONVOLUTION_{prefix}",
            **attributes,
            CONV_DESC=settings,
            ALPHA=(factor, 1),
            BETA=(factor, 0),
        )
    )
    return graph.built("TENSOR_CORE") if kind is float32 and not tf32 else graph.built()


def _margins(images: Ints, weight: Ints, outputs: Ints, steps: tuple[Ints, ...]) -> list[int]:
    """Amounts for `constant_pad_nd` after which no padding is needed; none if even padding will do."""
    amounts: list[int] = []
    is_even = True
    for size, taps, count, stride, padding, dilation in zip(images[2:], weight[2:], outputs[2:], *steps):
        after = (count - 1) * stride + (taps - 1) * dilation + 1 - size - padding
        is_even &= padding >= 0 and 0 <= padding - after < stride
        amounts = [padding, after, *amounts]
    return [] if is_even else amounts


def _convolve(
    operation: str, spec: Spec, operands: tuple[Tensor | None, ...], bias: Tensor | None, *steps: Ints
) -> Any:
    """The operands are the images, the weight and the outputs, with None for the one that is computed."""
    shapes = [tuple(spec.shape or ()) if each is None else tuple(each.shape) for each in operands]
    margins = _margins(shapes[0], shapes[1], shapes[2], steps)
    if margins:
        sizes = shapes[0][2:]
        grown = [size + before + after for size, before, after in zip(sizes, margins[-2::-2], margins[::-2])]
        if min(margins) <= -min(*sizes, *grown):
            return NotImplemented
        shapes[0], steps = (*shapes[0][:2], *grown), (steps[0], (0,) * len(grown), steps[2])
    if not is_enabled() or not all(0 < prod(shape) <= MOST_ELEMENTS for shape in shapes):
        return NotImplemented
    graph = _graph(operation, spec.dtype, tuple(shapes), steps, allows_tf32("conv"))
    if graph is None:
        return NotImplemented
    at = next(at for at, each in enumerate(operands) if each is None)
    result = empty(shapes[at], spec.dtype)
    images, *others = (result if each is None else each for each in operands)
    graph.run(constant_pad_nd(images, margins) if margins and at else images, *others)
    if margins and not at:
        result = constant_pad_nd(result, [-amount for amount in margins])
    if bias is not None:
        result = result.add(bias.view(-1, *[1] * (result.ndim - 2)))
    return result if spec.strides is None else _C.copy_as(result, result.dtype, spec.strides, CUDA)


@tuned(_conv_forward, *FLOATS, on=CUDA)
def _(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    spec = _conv_forward.rule(input, weight, bias, *options)
    return _convolve("FORWARD", spec, (input, weight, None), bias, *options[1:4])


@tuned(_conv_transposed, *FLOATS, on=CUDA)
def _(input: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
    spec = _conv_transposed.rule(input, weight, bias, *options)
    return _convolve("BACKWARD_DATA", spec, (None, weight, input), bias, *options[1:4])


@tuned(_conv_weight_gradient, *FLOATS, on=CUDA)
def _(input: Tensor, gradient: Tensor, *options: Any) -> Any:
    spec = _conv_weight_gradient.rule(input, gradient, *options)
    return _convolve("BACKWARD_FILTER", spec, (input, None, gradient), None, *options[1:4])
