"""Convolution and pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.value_types import Ints
from penlight._graph.shapes import far_padding, for_each_axis, reaches_of
from penlight._graph.symbols import Symbol, same
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.shapes import padded
from penlight.onnx._rules.table import definition, rule


def _batched(g: Graph, input: Value, rank: int) -> Value:
    return input if input.ndim == rank + 2 else g.unsqueeze(input, 0)


def _unless_inferred(batch: Value, weight: Value) -> tuple[Any, ...] | None:
    """ONNX infers not even a rank from a kernel of dynamic size."""
    is_fixed = all(type(size) is int for size in weight.shape)
    return None if is_fixed else (batch.shape[0], *[None] * (batch.ndim - 1))


def _like_result(g: Graph, value: Value, rank: int) -> Value:
    return value if value.ndim == rank else g.squeeze(value, 0)


@rule("conv1d conv2d conv3d")
def _convolve(
    g: Graph,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Any,
    dilation: Ints,
    groups: Any,
) -> Value:
    rank = weight.ndim - 2
    stride, dilation, before = for_each_axis(
        rank, stride, dilation, (0,) if isinstance(padding, str) else padding
    )
    reaches, after, batch = reaches_of(weight.shape[2:], dilation), before, _batched(g, input, rank)
    if padding == "same":
        before, after = [reach // 2 for reach in reaches], [reach - reach // 2 for reach in reaches]
    options = {"strides": stride, "pads": before + after, "dilations": dilation, "group": groups}
    result = g.op("Conv", batch, weight, bias, shape=_unless_inferred(batch, weight), **options)
    return _like_result(g, result, input.ndim)


@rule("conv_transpose1d conv_transpose2d conv_transpose3d")
def _spread(
    g: Graph,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    extra: Ints,
    groups: Any,
    dilation: Ints,
) -> Value:
    rank = weight.ndim - 2
    stride, padding, extra, dilation = for_each_axis(rank, stride, padding, extra, dilation)
    batch, reaches = _batched(g, input, rank), reaches_of(weight.shape[2:], dilation)
    whole = [(size - 1) * step + reach + 1 for size, step, reach in zip(batch.shape[2:], stride, reaches)]
    channels = batch.shape[0], weight.shape[1] * groups
    options: dict[str, Any] = {"strides": stride, "dilations": dilation, "group": groups}
    if all(type(more) is int and more < step for more, step in zip(extra, stride)):
        result = g.op(
            "ConvTranspose",
            batch,
            weight,
            bias,
            pads=padding * 2,
            output_padding=extra,
            shape=_unless_inferred(batch, weight),
            **options,
        )
        return _like_result(g, result, input.ndim)
    # ONNX fixes output_padding, and runtimes keep it below the stride.
    result = g.op("ConvTranspose", batch, weight, shape=(*channels, *whole), **options)
    cuts = [-pad for pad in padding]
    result = padded(g, padded(g, result, [0] * rank, extra, "constant"), cuts, cuts, "constant")
    result = result if bias is None else g.op("Add", result, g.unsqueeze(bias, *range(1, rank + 1)))
    return _like_result(g, result, input.ndim)


@rule("convolution")
def _(
    g: Graph,
    input: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    extra: Ints,
    groups: int,
) -> Value:
    if transposed:
        return _spread(g, input, weight, bias, stride, padding, extra, groups, dilation)
    return _convolve(g, input, weight, bias, stride, padding, dilation, groups)


def _whole_axes(input: Value, kernel: Ints, stride: Ints, padding: Ints) -> list[int]:
    """The axes to reduce, if the windows span dynamic sizes, as in `avg_pool2d(x, (x.size(2), 1))`."""
    axes = [at for at in range(-len(kernel), 0) if not (same(kernel[at], 1) and same(stride[at], 1))]
    spans = all(same(kernel[at], input.shape[at]) for at in axes) and not any(padding)
    return axes if spans and any(isinstance(size, Symbol) for size in kernel) else []


def _max_pool(
    rank: int,
    g: Graph,
    input: Value,
    kernel: Ints,
    stride: Any,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    indices: bool,
) -> Any:
    kernel, stride, padding, dilation = for_each_axis(rank, kernel, stride or kernel, padding, dilation)
    if (axes := _whole_axes(input, kernel, stride, padding)) and not indices:
        return g.op("ReduceMax", input, axes=axes)
    reaches, batch = reaches_of(kernel, dilation), _batched(g, input, rank)
    after = far_padding(reaches, stride, padding, ceil_mode)
    too_wide = any(end >= size for end, size in zip(after, kernel))
    if not input.dtype.is_floating_point or (too_wide and indices):
        return NotImplemented
    if too_wide:
        batch, after = padded(g, batch, [0] * rank, after, "constant", -math.inf), [0] * rank
    options = {"kernel_shape": kernel, "strides": stride, "pads": [*padding, *after], "dilations": dilation}
    values, *places = g.outputs(1 + indices, "MaxPool", batch, **options)
    places = [g.arithmetic("Mod", place, math.prod(input.shape[-rank:])) for place in places]
    return [_like_result(g, value, input.ndim) for value in (values, *places)]


def _avg_pool(
    rank: int,
    g: Graph,
    input: Value,
    kernel: Ints,
    stride: Any,
    padding: Ints,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: Any,
) -> Any:
    kernel, stride, before = for_each_axis(rank, kernel, stride or kernel, padding)
    if not input.dtype.is_floating_point:
        return NotImplemented
    if (axes := _whole_axes(input, kernel, stride, before)) and not divisor:
        return g.op("ReduceMean", input, axes=axes)
    reaches, batch = [size - 1 for size in kernel], _batched(g, input, rank)
    after = far_padding(reaches, stride, before, ceil_mode)
    if counts_padding and not divisor and after != before:  # only the padding that was asked for counts
        batch = padded(g, batch, before, before, "constant") if any(before) else batch
        before, after, counts_padding = [0] * rank, [end - start for start, end in zip(before, after)], False
    options = {"kernel_shape": kernel, "strides": stride, "pads": before + after}
    result = g.op("AveragePool", batch, count_include_pad=int(bool(counts_padding or divisor)), **options)
    return _like_result(
        g, g.arithmetic("Mul", result, math.prod(kernel) / divisor) if divisor else result, input.ndim
    )


def _adaptive(rank: int, largest: bool, input: Tensor, output_size: Any, indices: bool = False) -> Any:
    """Pools one dimension at a time, by a table of which inputs each output reads."""
    wanted = output_size if isinstance(output_size, Sequence) else [output_size] * rank
    sizes = input.shape[-rank:]
    counts = [size if count is None else count for size, count in zip(sizes, wanted)]
    if not indices and all(same(count, 1) for count in counts):
        return (input.amax if largest else input.mean)(tuple(range(-rank, 0)), keepdim=True)
    if indices or not any(isinstance(size, Symbol) for size in (*sizes, *counts)):
        return NotImplemented
    for dim, size, count in zip(range(-rank, 0), sizes, counts):
        edges = penlight.arange(count + 1, device=input.device).unsqueeze(1) * size
        places = penlight.arange(size, device=input.device)
        reads = (places >= edges[:-1] // count) & (places * count < edges[1:])
        lines = input.movedim(dim, -1)
        if largest:
            pooled = lines.unsqueeze(-2).where(reads, -math.inf).amax(-1)
        else:
            pooled = lines @ (reads / reads.sum(1, keepdim=True)).to(input.dtype).t()
        input = pooled.movedim(-1, dim)
    return input


for _rank in (1, 2, 3):
    rule(f"functional.max_pool{_rank}d", declines=True)(partial(_max_pool, _rank))
    rule(f"functional.avg_pool{_rank}d", declines=True)(partial(_avg_pool, _rank))
    definition(f"functional.adaptive_avg_pool{_rank}d")(partial(_adaptive, _rank, False))
    definition(f"functional.adaptive_max_pool{_rank}d")(partial(_adaptive, _rank, True))


@definition("functional.unfold")
def _(input: Tensor, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Tensor:
    kernel, dilation, padding, stride = for_each_axis(2, kernel, dilation, padding, stride)
    blocks = penlight.nn.functional.pad(input, (padding[1], padding[1], padding[0], padding[0]))
    for reach, gap, step in zip(reaches_of(kernel, dilation), dilation, stride):
        blocks = blocks.unfold(-2, reach + 1, step)[..., ::gap]
    return blocks.flatten(-2).movedim(-1, -3).flatten(-2).flatten(-3, -2)


@rule("functional.fold")
def _(g: Graph, input: Value, size: Ints, kernel: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Value:
    size, kernel, dilation, padding, stride = for_each_axis(2, size, kernel, dilation, padding, stride)
    batch = _batched(g, input, 1)
    options = {"dilations": dilation, "pads": padding * 2, "strides": stride}
    shape = batch.shape[0], batch.shape[1] // math.prod(kernel), *size
    return _like_result(
        g, g.op("Col2Im", batch, g.sizes(size), g.sizes(kernel), shape=shape, **options), input.ndim + 1
    )
