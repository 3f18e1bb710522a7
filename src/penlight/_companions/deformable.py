"""torchvision's deformable convolution (Dai et al., 2017; Zhu et al., 2019)."""

from __future__ import annotations

from typing import Any

from penlight._backends.cpu.companions import widened
from penlight._companions.definitions import check_floats, provides
from penlight._core.grad_mode import enable_grad, inference_mode
from penlight._core.tensor import Tensor
from penlight._dispatch.registry import OPS
from penlight._ops.nn.grid_sampling import _read_bilinear
from penlight.autograd.engine import grad as gradients

_PARAMETERS = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w, "
    "SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
    "bool use_mask"
)


def _places(like: Tensor, size: int, taps: int, stride: int, padding: int, dilation: int) -> Tensor:
    """Along one axis, where an ordinary convolution reads, by tap and by output."""
    if min(taps, stride, dilation) < 1 or padding < 0:
        raise RuntimeError(
            f"deform_conv2d needs a positive kernel size, stride and dilation and no negative padding, "
            f"not {taps}, {stride}, {dilation} and {padding}"
        )
    span = dilation * (taps - 1) + 1
    if size + 2 * padding < span:
        raise RuntimeError(
            f"deform_conv2d: the kernel spans {span}, but the padded input only {size + 2 * padding}"
        )
    starts = OPS["arange"](-padding, size + padding - span + 1, stride, device=like.device)
    return (OPS["arange"](0, span, dilation, device=like.device)[:, None] + starts).to(like.dtype)


@provides(f"torchvision::deform_conv2d({_PARAMETERS}) -> Tensor", opaque=False)
def deform_conv2d(
    input: Tensor, weight: Tensor, offset: Tensor, mask: Tensor, bias: Tensor, *options: int
) -> Tensor:
    """A convolution whose taps are each moved by `offset`, read bilinearly, and scaled by `mask`."""
    *geometry, groups, offset_groups, use_mask = options
    check_floats("deform_conv2d", input, weight, offset, bias, *[mask] * use_mask)
    if (input.ndim, weight.ndim) != (4, 4):
        raise RuntimeError(
            f"deform_conv2d needs a 4-d input and weight, not {input.ndim}-d and {weight.ndim}-d"
        )
    dtype = input.dtype
    input, weight, offset, mask, bias = map(widened, (input, weight, offset, mask, bias))
    (batch, channels, height, width), (filters, depth, down, across) = input.shape, weight.shape
    if (
        min(groups, offset_groups) < 1
        or depth * groups != channels
        or filters % groups
        or channels % offset_groups
    ):
        raise RuntimeError(
            f"deform_conv2d: {channels} channels and a weight of {tuple(weight.shape)} do not make "
            f"{groups} groups and {offset_groups} groups of offsets"
        )
    rows, columns = (
        _places(input, height, down, *geometry[::2]),
        _places(input, width, across, *geometry[1::2]),
    )
    taps, sides = down * across, (rows.shape[1], columns.shape[1])
    for name, tensor, shape in (
        ("offset", offset, (batch, 2 * offset_groups * taps, *sides)),
        ("mask", mask, (batch, offset_groups * taps, *sides) if use_mask else mask.shape),
        ("bias", bias, (filters,)),
    ):
        if tensor.shape != shape:
            raise RuntimeError(
                f"deform_conv2d: {name} must have the shape {shape}, not {tuple(tensor.shape)}"
            )

    images, area = batch * offset_groups, sides[0] * sides[1]
    by_tap = (images, 1, taps * area)
    downwards, rightwards = offset.reshape(images, down, across, 2, *sides).unbind(3)
    samples = _read_bilinear(
        input.reshape(images, channels // offset_groups, height, width),
        (downwards + rows[:, None, :, None]).reshape(by_tap),
        (rightwards + columns[:, None]).reshape(by_tap),
    )
    if use_mask:
        samples = samples * mask.reshape(by_tap)
    result = weight.reshape(groups, filters // groups, depth * taps) @ samples.reshape(
        batch, groups, depth * taps, area
    )
    return (result.reshape(batch, filters, *sides) + bias[:, None, None]).to(dtype)


@provides(
    f"torchvision::_deform_conv2d_backward(Tensor grad, {_PARAMETERS}) -> ({', '.join(['Tensor'] * 5)})"
)
def _(grad: Tensor, *args: Any) -> tuple[Tensor, ...]:
    """torchvision registers this as the derivative, so the samples are read again instead of being kept."""
    with inference_mode(False), enable_grad():
        leaves = [tensor.detach().requires_grad_() for tensor in args[:5]]
        found = gradients(deform_conv2d(*leaves, *args[5:]), leaves, grad, materialize_grads=True)
    return tuple(each.detach().clone() for each in found)
