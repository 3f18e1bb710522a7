"""Convolutions and transposed convolutions, as programs call them."""

from __future__ import annotations

from functools import lru_cache

from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints, contiguous_format
from penlight._dispatch.definitions import composite, named
from penlight._dispatch.rules import format_of
from penlight._ops.nn.convolution_primitives import _conv_forward, _conv_transposed
from penlight._ops.nn.convolution_taps import per_axis, positions, reaches

_LONG_ROW = 16


def _check_channels(
    op: str, channels: int, weight: Ints, bias: Ints | None, groups: int, transposed: bool
) -> None:
    if groups < 1:
        raise RuntimeError(f"{op}: groups must be at least 1, but got {groups}")
    if weight[0] == 0 or weight[0] % groups:
        raise RuntimeError(
            f"{op}: the weight's first size must be a positive multiple of groups={groups}, "
            f"but its shape is {tuple(weight)}"
        )
    takes, gives = (weight[0], weight[1] * groups) if transposed else (weight[1] * groups, weight[0])
    if gives == 0 or 0 in weight[2:]:
        raise RuntimeError(f"{op}: a weight of shape {tuple(weight)} is empty")
    if channels != takes:
        raise RuntimeError(
            f"{op}: a weight of shape {tuple(weight)} with groups={groups} takes {takes} channels, "
            f"but the input has {channels}"
        )
    if bias is not None and tuple(bias) != (gives,):
        raise RuntimeError(f"{op}: the bias must have shape ({gives},), but has {tuple(bias)}")


def _transposed_size(
    op: str, size: Ints, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, extra: Ints
) -> tuple[int, ...]:
    if any(more >= max(steps) for more, *steps in zip(extra, stride, dilation)):
        raise RuntimeError(
            f"{op}: output_padding {extra} must be less than the stride {stride} or the dilation {dilation}"
        )
    axes = zip(size, stride, reaches(kernel, dilation), padding, extra)
    result = tuple(
        (length - 1) * step + reach + 1 - 2 * pad + more for length, step, reach, pad, more in axes
    )
    if min(result) < 0:
        raise RuntimeError(f"{op}: padding {padding} would leave a result of size {result}; use less")
    return result


@lru_cache(maxsize=512)  # a network repeats a few shapes, and checking one costs as much as a small kernel
def _geometry(
    op: str,
    input: Ints,
    weight: Ints,
    bias: Ints | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    output_padding: Ints | None,
) -> tuple[Ints, Ints, Ints, Ints]:
    """Checks a call on batched shapes, and gives the result's size, stride, padding and dilation."""
    size, kernel, rank = input[2:], weight[2:], len(input) - 2
    if len(kernel) != rank:
        raise RuntimeError(f"{op}: the weight must have {rank + 2} dimensions, but has shape {tuple(weight)}")
    _check_channels(op, input[1], weight, bias, groups, output_padding is not None)
    if 0 in size and 0 not in input[:2]:
        raise RuntimeError(f"{op}: the input has size {tuple(size)}; only its batch or channels may be empty")
    stride, dilation = per_axis(op, "stride", stride, rank, 1), per_axis(op, "dilation", dilation, rank, 1)

    if padding == "same":
        if max(stride) > 1:
            raise RuntimeError(f"{op}: padding='same' needs a stride of 1, but got {stride}")
        return tuple(size), stride, tuple(reach // 2 for reach in reaches(kernel, dilation)), dilation
    if isinstance(padding, str) and padding != "valid":
        raise RuntimeError(f"{op}: padding must be 'same', 'valid' or integers, but got {padding!r}")
    padding = per_axis(op, "padding", (0,) if isinstance(padding, str) else padding, rank, 0)
    if output_padding is None:
        return positions(op, size, kernel, stride, padding, dilation), stride, padding, dilation
    extra = per_axis(op, "output_padding", output_padding, rank, 0)
    return _transposed_size(op, size, kernel, stride, padding, dilation, extra), stride, padding, dilation


def _is_channels_last(tensor: Tensor) -> bool:
    return not tensor.is_contiguous() and format_of(tensor) is not contiguous_format


def _spans_rows(input: Tensor, weight: Tensor, padding: Ints, dilation: Ints) -> bool:
    """Whether the kernel covers long rows whole, as in a text CNN. Its columns then serve as channels."""
    return (
        weight.ndim > 3
        and input.shape[-1] == weight.shape[-1] >= _LONG_ROW
        and (padding[-1], dilation[-1]) == (0, 1)
    )


def _convolve(
    op: str,
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
    output_padding: Ints | None = None,
) -> Tensor:
    """A transposed convolution if there is an `output_padding`."""
    if type(padding) is not str and not (isinstance(padding, tuple) and {*map(type, padding)} <= {int}):
        raise TypeError(f"{op}: padding must be integers, 'same' or 'valid', but got {padding!r}")
    batched = input.ndim == rank + 2
    if not batched:
        if input.ndim != rank + 1:
            raise RuntimeError(
                f"{op}: the input must have {rank + 2} dimensions, or {rank + 1} without a batch, "
                f"but has shape {tuple(input.shape)}"
            )
        input = input.unsqueeze(0)
    bias_shape = None if bias is None else bias.shape
    geometry = _geometry(
        op, input.shape, weight.shape, bias_shape, stride, padding, dilation, groups, output_padding
    )
    channels_last = (batched and _is_channels_last(input)) or _is_channels_last(weight)
    if geometry[0][-1] == 1 and output_padding is None and _spans_rows(input, weight, *geometry[2:]):
        input, weight = (tensor.movedim(-1, 2).flatten(1, 2).unsqueeze(-1) for tensor in (input, weight))
    run = _conv_forward if output_padding is None else _conv_transposed
    result: Tensor = run(input, weight, bias, *geometry, groups, channels_last)
    return result if batched else result.squeeze(0)


def _define_convolutions(rank: int, sizes: str) -> None:
    name, transposed_name = f"conv{rank}d", f"conv_transpose{rank}d"
    doc = f"""Slides `weight`, of shape `(out_channels, in_channels / groups, {sizes})`, over `input`.

    `input` is `(batch, in_channels, {sizes})`, or lacks the batch. `padding` may be `"valid"`,
    for none, or `"same"`, which keeps the input's size.
    """

    @named(name, doc, "torch functional", autocast="lower")
    def _(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = (1,),
        padding: Ints | str = (0,),
        dilation: Ints = (1,),
        groups: int = 1,
    ) -> Tensor:
        return _convolve(name, rank, input, weight, bias, stride, padding, dilation, groups)

    doc = f"""The adjoint of `{name}`; `weight` is `(in_channels, out_channels / groups, {sizes})`.

    `padding` trims both ends of the result, and `output_padding` lengthens its far end.
    """

    @named(transposed_name, doc, "torch functional", autocast="lower")
    def _(
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Ints = (1,),
        padding: Ints = (0,),
        output_padding: Ints = (0,),
        groups: int = 1,
        dilation: Ints = (1,),
    ) -> Tensor:
        return _convolve(
            transposed_name, rank, input, weight, bias, stride, padding, dilation, groups, output_padding
        )


_define_convolutions(1, "length")
_define_convolutions(2, "height, width")
_define_convolutions(3, "depth, height, width")


@composite("torch")
def convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
) -> Tensor:
    """A convolution or a transposed one, of a batch, over the dimensions of `weight` after its first two.

    Only a transposed convolution has an `output_padding`.
    """
    if not 3 <= weight.ndim <= 5 or input.ndim != weight.ndim:
        raise RuntimeError(
            "convolution: the input and the weight must both have 3, 4 or 5 dimensions, "
            f"but have shapes {tuple(input.shape)} and {tuple(weight.shape)}"
        )
    extra = output_padding if transposed else None
    return _convolve(
        "convolution", weight.ndim - 2, input, weight, bias, stride, padding, dilation, groups, extra
    )
