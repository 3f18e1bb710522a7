"""Ops that rearrange, repeat, join and pad."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.value_types import Ints
from penlight._graph.shapes import completed
from penlight._graph.symbols import Symbol, at_least, hint, maximum, minimum, same
from penlight.onnx._graph import END, Graph, Value
from penlight.onnx._rules.table import definition, rule


@rule("_view reshape")
def _(g: Graph, input: Value, shape: Ints) -> Value:
    return g.reshape(input, completed(shape, math.prod(input.shape)))


@definition("unflatten")
def _(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    dim %= input.ndim
    return input.view(*input.shape[:dim], *completed(sizes, input.shape[dim]), *input.shape[dim + 1 :])


@rule("unsqueeze")
def _(g: Graph, input: Value, dim: int) -> Value:
    return g.unsqueeze(input, dim % (input.ndim + 1))


@rule("squeeze")
def _(g: Graph, input: Value, dim: Ints | None) -> Value:
    named = range(input.ndim) if dim is None or not input.ndim else [at % input.ndim for at in dim]
    return g.squeeze(input, *(at for at in named if hint(input.shape[at]) == 1))  # the capture has a guard


@rule("permute")
def _(g: Graph, input: Value, dims: Ints) -> Value:
    return g.transpose(input, [dim % input.ndim for dim in dims])


@rule("transpose t")
def _(g: Graph, input: Value, first: int = 0, second: int = -1) -> Value:
    order = list(range(input.ndim))
    if order:
        order[first], order[second] = order[second], order[first]
    return g.transpose(input, order)


@rule("expand")
def _(g: Graph, input: Value, shape: Ints, implicit: bool) -> Value:
    old = [1] * (len(shape) - input.ndim) + list(input.shape)
    return g.expand(input, [before if same(size, -1) else size for size, before in zip(shape, old)])


@definition("broadcast_tensors")
def _(*tensors: Tensor) -> Any:
    shape = penlight.broadcast_shapes(*(tensor.shape for tensor in tensors))
    return tuple(tensor.expand(shape) for tensor in tensors)


@rule("Tensor.repeat")
def _(g: Graph, input: Value, repeats: Ints) -> Value:
    input = g.unsqueeze(input, *range(len(repeats) - input.ndim))
    shape = [size * count for size, count in zip(input.shape, repeats)]
    return g.op("Tile", input, g.sizes(repeats), shape=shape) if repeats else input


@definition("repeat_interleave")
def _(input: Tensor, repeats: Any, dim: int | None, *, output_size: int | None) -> Any:
    if repeats is None:  # a result's position is the number of runs that end at or before it
        total: Any = input.sum()
        return (penlight.arange(total, device=input.device).unsqueeze(1) >= input.cumsum(0)).sum(1)
    input, dim = (input.flatten(), 0) if dim is None else (input, dim % input.ndim)
    if isinstance(repeats, Tensor):
        return input.index_select(dim, penlight.repeat_interleave(repeats.expand(input.shape[dim])))
    wide = input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
    return wide.clone().flatten(dim, dim + 1)


@rule("flip")
def _(g: Graph, input: Value, dims: Ints) -> Value:
    for dim in dims if input.ndim else ():
        input = g.slice(input, dim % input.ndim, -1, -END, -1, input.shape[dim])
    return input


@rule("cat")
def _(g: Graph, tensors: Sequence[Value], dim: int) -> Value:
    rank = g.result.ndim  # a tensor of another rank is of shape (0,)
    return g.concat([g.cast(part, g.dtype) for part in tensors if part.ndim == rank], dim % rank)


@definition("stack")
def _(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return penlight.cat([tensor.unsqueeze(dim) for tensor in tensors], dim)


@rule("narrow")
def _(g: Graph, input: Value, dim: int, start: Any, length: Any) -> Value:
    if not at_least(start, 0):
        start = start + input.shape[dim] if at_least(-1, start) else start % input.shape[dim]
    return g.slice(input, dim % input.ndim, start, start + length, 1, length)


@definition("split_with_sizes")
def _(input: Tensor, sizes: Ints, dim: int) -> tuple[Tensor, ...]:
    return tuple(input.narrow(dim, end - size, size) for size, end in zip(sizes, accumulate(sizes)))


@definition("chunk")
def _(input: Tensor, chunks: int, dim: int) -> Any:
    size = input.shape[dim]
    if not isinstance(size, Symbol):
        return NotImplemented
    step = size // chunks if same(size % chunks, 0) else (size + chunks - 1) // chunks
    if size <= step * (chunks - 1):  # so short a dimension gives fewer parts
        return NotImplemented
    return input.split_with_sizes([*[step] * (chunks - 1), size - step * (chunks - 1)], dim)


@definition("split")
def _(input: Tensor, size: Any, dim: int) -> Any:
    is_even = isinstance(size, Symbol) and same(input.shape[dim] % size, 0)
    return input.split_with_sizes([size] * (input.shape[dim] // size), dim) if is_even else NotImplemented


@definition("unbind")
def _(input: Tensor, dim: int) -> tuple[Tensor, ...]:
    return tuple(input.select(dim, index) for index in range(input.shape[dim]))


@rule("Tensor.unfold")
def _(g: Graph, input: Value, dim: int, size: Any, step: Any) -> Value:
    input, dim = (input, dim % input.ndim) if input.ndim else (g.unsqueeze(input, 0), -1)
    starts = g.arithmetic("Mul", g.arange((input.shape[dim] - size) // step + 1), step)
    windows = g.op("Gather", input, g.op("Add", g.unsqueeze(starts, 1), g.arange(size)), axis=dim)
    if dim < 0:
        return g.squeeze(windows, 0)
    return g.transpose(windows, [*range(dim + 1), *range(dim + 2, windows.ndim), dim + 1])


@rule("diagonal")
def _(g: Graph, input: Value, offset: int, first: int, second: int) -> Value:
    first, second = first % input.ndim, second % input.ndim
    others = [dim for dim in range(input.ndim) if dim not in (first, second)]
    rows, columns = input.shape[first], input.shape[second]
    flat = g.reshape(
        g.transpose(input, [*others, first, second]), [*(input.shape[dim] for dim in others), rows * columns]
    )
    down, across = maximum(-offset, 0), maximum(offset, 0)
    length, start = maximum(minimum(rows - down, columns - across), 0), down * columns + across
    return g.slice(flat, len(others), start, start + length * (columns + 1), columns + 1, length)


def padded(
    g: Graph, input: Value, before: Sequence[Any], after: Sequence[Any], mode: str, value: Any = None
) -> Value:
    """The amounts are for the last dimensions, in their order."""
    before, after = ([0] * (input.ndim - len(amounts)) + list(amounts) for amounts in (before, after))
    shape = [size + start + end for size, start, end in zip(input.shape, before, after)]
    wide = g.cast(input, penlight.int32) if input.dtype is penlight.bool else input
    filler = None if value is None else g.cast(value, wide.dtype)
    return g.op("Pad", wide, g.sizes([*before, *after]), filler, mode=mode, shape=shape)


@rule("constant_pad_nd")
def _(g: Graph, input: Value, pad: Ints, value: Any) -> Value:
    return padded(g, input, pad[::2][::-1], pad[1::2][::-1], "constant", value) if pad else input


@rule("functional.pad", declines=True)
def _(g: Graph, input: Value, pad: Ints, mode: str, value: Any) -> Any:
    if mode == "constant" or any(amount < 0 for amount in pad):
        return NotImplemented
    if mode != "circular":
        return padded(g, input, pad[::2][::-1], pad[1::2][::-1], "edge" if mode == "replicate" else mode)
    for dim, before, after in zip(range(input.ndim - 1, -1, -1), pad[::2], pad[1::2]):
        size = input.shape[dim]
        ends = g.slice(input, dim, size - before, END, 1, before), g.slice(input, dim, 0, after, 1, after)
        input = g.concat([ends[0], input, ends[1]], dim)
    return input


def _triangle(upper: int, g: Graph, input: Value, diagonal: Any) -> Any:
    if g.opset < 14 or not (input.dtype.is_floating_point or input.dtype is penlight.int64):
        return NotImplemented
    return g.op("Trilu", input, g.number(diagonal), upper=upper)


rule("tril", declines=True)(lambda *arguments: _triangle(0, *arguments))
rule("triu", declines=True)(lambda *arguments: _triangle(1, *arguments))


@definition("diag_embed")
def _(input: Tensor, offset: int, first: int, second: int) -> Tensor:
    side = input.shape[-1] + abs(offset)
    result = input.new_zeros(*input.shape[:-1], side, side).movedim((-2, -1), (first, second)).clone()
    result.diagonal(offset, first, second).copy_(input)
    return result
