"""Cutting images into sliding patches, and adding patches back into images."""

from __future__ import annotations

from math import prod

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import derivative, primitive
from penlight._dispatch.rules import require_kind
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.nn.convolution_taps import per_axis, positions, taps


def _geometry(
    op: str, size: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> tuple[Ints, Ints, Ints, Ints, Ints]:
    """The patches along each axis, and the kernel, stride, padding and dilation as pairs."""
    kernel, stride = per_axis(op, "kernel_size", kernel_size, 2, 1), per_axis(op, "stride", stride, 2, 1)
    padding, dilation = per_axis(op, "padding", padding, 2, 0), per_axis(op, "dilation", dilation, 2, 1)
    return positions(op, size, kernel, stride, padding, dilation), kernel, stride, padding, dilation


def _check_input(op: str, input: Tensor, rank: int) -> None:
    require_kind(op, input.dtype, "bool float complex")
    if input.ndim not in (rank, rank + 1) or 0 in input.shape[-rank:]:
        error = IndexError if input.ndim < rank else RuntimeError
        raise error(
            f"{op}: the input must have {rank} dimensions that are not empty, after an optional batch, "
            f"but has shape {tuple(input.shape)}"
        )


def _unfold_rule(input: Tensor, *options: Ints) -> Spec:
    _check_input("unfold", input, 3)
    *batch, channels, height, width = input.shape
    patches, kernel, *_ = _geometry("unfold", (height, width), *options)
    return Spec((*batch, channels * prod(kernel), prod(patches)), input.dtype)


def _fold_rule(input: Tensor, output_size: Ints, *options: Ints) -> Spec:
    _check_input("fold", input, 2)
    size = per_axis("fold", "output_size", output_size, 2, 1)
    patches, kernel, *_ = _geometry("fold", size, *options)
    *batch, values, count = input.shape
    if values % prod(kernel) or count != prod(patches):
        raise RuntimeError(
            f"fold: an image of size {size} takes {prod(patches)} patches, each a multiple of {prod(kernel)} "
            f"values, but the input has {count} of {values}"
        )
    return Spec((*batch, values // prod(kernel), *size), input.dtype)


@primitive(_unfold_rule, "functional", tangent="input", unique_name="functional_unfold")
def unfold(
    xp: ArrayModule,
    input: Array,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Array:
    """Each patch that a kernel covers in `(batch, channels, height, width)`, as a column of the result."""
    *batch, channels, height, width = input.shape
    patches, kernel, *steps = _geometry("unfold", (height, width), kernel_size, dilation, padding, stride)
    result = xp.zeros((*batch, channels, *kernel, *patches), input.dtype)
    for tap, read, written in taps((height, width), patches, kernel, *steps):
        result[(..., *tap, *written)] = input[(..., *read)]
    return result.reshape(*batch, channels * prod(kernel), prod(patches))


@primitive(_fold_rule, "functional", tangent="input")
def fold(
    xp: ArrayModule,
    input: Array,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = (1,),
    padding: Ints = (0,),
    stride: Ints = (1,),
) -> Array:
    """The adjoint of `unfold`: puts each column back in an image, adding where patches overlap."""
    size = per_axis("fold", "output_size", output_size, 2, 1)
    patches, kernel, *steps = _geometry("fold", size, kernel_size, dilation, padding, stride)
    planes = (*input.shape[:-2], input.shape[-2] // prod(kernel))
    columns, result = input.reshape(*planes, *kernel, *patches), xp.zeros((*planes, *size), input.dtype)
    for tap, written, read in taps(size, patches, kernel, *steps):
        result[(..., *written)] += columns[(..., *tap, *read)]
    return result


@derivative(unfold, "input")
def _(
    grad: Tensor, input_shape: Ints, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Tensor:
    return fold(grad, input_shape[-2:], kernel_size, dilation, padding, stride)


@derivative(fold, "input")
def _(grad: Tensor, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    return unfold(grad, kernel_size, dilation, padding, stride)
