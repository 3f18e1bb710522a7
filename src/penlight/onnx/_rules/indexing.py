"""Reading and writing by index."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import penlight
from penlight import Tensor
from penlight._graph.shapes import is_mask
from penlight._graph.symbols import same
from penlight.onnx._graph import END, Graph, Unsupported, Value
from penlight.onnx._rules.table import definition, rule


def _long(g: Graph, index: Any) -> Value:
    return g.cast(index, penlight.int64)


@rule("_slice")
def _(g: Graph, input: Value, dim: int, start: Any, stop: Any, step: Any) -> Value:
    if same(g.result.shape[dim], input.shape[dim]):
        return input
    return g.slice(input, dim, 0 if start is None else start, END if stop is None else stop, step)


@rule("select")
def _select(g: Graph, input: Value, dim: int, index: Any) -> Value:
    return g.op("Gather", input, _long(g, index), axis=dim)


def _true_positions(g: Graph, mask: Value) -> list[Value]:
    found = g.op("NonZero", g.cast(mask, penlight.bool))
    return [_select(g, found, 0, dim) for dim in range(mask.ndim)]


@rule("_pick")
def _(g: Graph, input: Value, indices: Sequence[Value | None]) -> Value:
    picked: dict[int, Value] = {}
    dim = 0
    for index in indices:
        if index is not None:
            picked |= dict(enumerate(_true_positions(g, index) if is_mask(index) else [_long(g, index)], dim))
        dim += index.ndim if index is not None and is_mask(index) else 1
    return _pick(g, input, picked)


def _pick(g: Graph, input: Value, indices: dict[int, Value]) -> Value:
    """The indices' common shape replaces their dimensions: in place if those adjoin, or else in front."""
    dims = list(indices)
    if len(dims) == 1:
        return _select(g, input, dims[0], indices[dims[0]])
    common = reduce(lambda left, right: g.op("Add", left, right), indices.values())
    columns = [g.op("Expand", index, g.op("Shape", common), shape=common.shape) for index in indices.values()]
    table = g.concat([g.unsqueeze(column, common.ndim) for column in columns], common.ndim)
    others = [dim for dim in range(input.ndim) if dim not in dims]
    result = g.op("GatherND", g.transpose(input, [*dims, *others]), table)
    lead, rank = dims[0] if dims[-1] - dims[0] < len(dims) else 0, common.ndim
    return g.transpose(result, [*range(rank, rank + lead), *range(rank), *range(rank + lead, result.ndim)])


@definition("_put")
def _(input: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool) -> Tensor:
    mask, values = indices[0], values.to(input.device, input.dtype)
    if len(indices) == 1 and is_mask(mask) and not values.ndim and not accumulate:
        return input.masked_fill(mask[(..., *[None] * (input.ndim - mask.ndim))], values)
    index = tuple(slice(None) if part is None else part for part in indices)
    places = penlight.arange(input.numel(), device=input.device).view(input.shape)[index]
    values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :]).expand(places.shape)
    scatter = input.flatten().scatter_add if accumulate else input.flatten().scatter
    return scatter(0, places.flatten(), values.flatten()).view(input.shape)


@rule("index_select")
def _(g: Graph, input: Value, dim: int, index: Value) -> Value:
    return _select(g, input, dim, index if index.ndim else g.unsqueeze(index, 0)) if input.ndim else input


@rule("_embedding")
def _(g: Graph, weight: Value, indices: Value, *for_gradients: Any) -> Value:
    return _select(g, weight, 0, indices)


def _with_a_dimension(g: Graph, *values: Value) -> list[Value]:
    return [value if value.ndim else g.unsqueeze(value, 0) for value in values]


@rule("gather")
def _(g: Graph, input: Value, dim: int, index: Value, sparse_grad: bool) -> Value:
    source, places = _with_a_dimension(g, input, _long(g, index))
    result = g.op("GatherElements", source, places, axis=dim)
    return result if index.ndim else g.squeeze(result, 0)


def _scatter(g: Graph, input: Value, dim: int, index: Value, src: Any, reduction: str | None = None) -> Value:
    target, places = _with_a_dimension(g, input, _long(g, index))
    source = g.cast(src, input.dtype)
    if not source.ndim:
        source = g.expand(source, places.shape)
    for axis, size in enumerate(places.shape):
        if not same(size, source.shape[axis]):
            source = g.slice(source, axis, 0, size, 1, size)
    if reduction in ("max", "min") and g.opset < 18:
        raise Unsupported(f"ONNX scatters by {reduction} only from opset_version=18 on")
    result = g.op("ScatterElements", target, places, source, axis=dim, reduction=reduction)
    return result if input.ndim else g.squeeze(result, 0)


rule("_scatter")(_scatter)
rule("scatter_add")(partial(_scatter, reduction="add"))
rule("_scatter_product")(partial(_scatter, reduction="mul"))


@rule("_scatter_extreme")
def _(g: Graph, input: Value, dim: int, index: Value, src: Value, largest: bool) -> Value:
    return _scatter(g, input, dim, index, src, "max" if largest else "min")


def _spread(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """A vector of positions along `dim`, repeated along the input's other dimensions."""
    if not input.ndim:
        return index.long().view(())
    dim %= input.ndim
    positions = index.long().view(-1, *[1] * (input.ndim - dim - 1))
    return positions.expand(*input.shape[:dim], -1, *input.shape[dim + 1 :])


@definition("index_add")
def _(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Any) -> Tensor:
    return input.scatter_add(dim, _spread(input, dim, index), source if same(alpha, 1) else source * alpha)


@definition("index_copy")
def _(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    return input.scatter(dim, _spread(input, dim, index), source)


@definition("index_fill")
def _(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    places = _spread(input, dim, index.where(index >= 0, index + (input.shape[dim] if input.ndim else 1)))
    return input.scatter(
        dim, places, penlight.as_tensor(value, input.dtype, input.device).expand(places.shape)
    )


@rule("argwhere")
def _(g: Graph, input: Value) -> Value:
    found = g.transpose(g.op("NonZero", g.cast(_with_a_dimension(g, input)[0], penlight.bool)), (1, 0))
    return found if input.ndim else g.slice(found, 1, 0, 0, 1, 0)


@definition("masked_select")
def _(input: Tensor, mask: Tensor) -> Tensor:
    values, chosen = penlight.broadcast_tensors(input, mask)
    return values.flatten()[chosen.flatten()]


@definition("masked_scatter")
def _(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    values, chosen = penlight.broadcast_tensors(input, mask)
    places = chosen.flatten().nonzero().squeeze(1)
    return values.flatten().scatter(0, places, source.flatten()).view(values.shape)


@definition("take_along_dim")
def _(input: Tensor, indices: Tensor, dim: int | None) -> Any:
    if dim is None or not input.ndim:
        return NotImplemented
    dim %= input.ndim
    shape = list(
        penlight.broadcast_shapes(*((*x.shape[:dim], 1, *x.shape[dim + 1 :]) for x in (input, indices)))
    )
    shape[dim] = -1
    return input.expand(shape).gather(dim, (indices % input.shape[dim]).expand(shape))


@definition("take")
def _(input: Tensor, index: Tensor) -> Tensor:
    return input.flatten()[index].clone()


@definition("functional.one_hot")
def _(input: Tensor, classes: Any) -> Tensor:
    count = input.max() + 1 if same(classes, -1) else classes
    return input.unsqueeze(-1) == penlight.arange(count, device=input.device)


@definition("isin")
def _(elements: Any, tests: Any, *, assume_unique: bool, invert: bool) -> Tensor:
    found = (penlight.as_tensor(elements).unsqueeze(-1) == penlight.as_tensor(tests).flatten()).any(-1)
    return ~found if invert else found


@definition("_searchsorted")
def _(sequence: Tensor, values: Any, right: bool, out_int32: bool) -> Tensor:
    edges, points = (
        sequence.unsqueeze(-2) if sequence.ndim > 1 else sequence,
        penlight.as_tensor(values).unsqueeze(-1),
    )
    return ((edges <= points if right else edges < points) | points.isnan()).sum(-1)


@definition("put")
def _(input: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    return input.flatten().index_put((index.flatten(),), source.flatten(), accumulate).view(input.shape)


@definition("_valid_classes")
def _(target: Tensor, classes: int, ignore_index: int) -> Tensor:
    return target.masked_fill(target == ignore_index, 0)
