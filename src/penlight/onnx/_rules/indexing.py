"""Reading and writing by index."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial, reduce
from types import EllipsisType
from typing import Any

import penlight
from penlight import Tensor
from penlight.onnx._graph import END, Graph, Unsupported, Value
from penlight.onnx._rules.table import definition, rule
from penlight.onnx._symbols import Symbol, at_least, maximum, minimum, same

_MASKS = (penlight.bool, penlight.uint8)


def _long(g: Graph, index: Any) -> Value:
    return g.cast(index, penlight.int64)


def _position(bound: Any, size: Any) -> Any:
    """Where a slice's bound lies, or None if its sign varies."""
    if at_least(bound, 0):
        return minimum(bound, size)
    return maximum(bound + size, 0) if at_least(-1, bound) else None


def _slice(g: Graph, input: Value, dim: int, part: slice) -> Value:
    size = input.shape[dim]
    start, stop, step = (
        default if given is None else given if isinstance(given, Symbol) else operator.index(given)
        for given, default in ((part.start, 0), (part.stop, END), (part.step, 1))
    )
    first, end = _position(start, size), size if part.stop is None else _position(stop, size)
    length = None if first is None or end is None else (maximum(end - first, 0) + step - 1) // step
    if same(length, size):
        return input
    return g.slice(input, dim, _within_int64(start), _within_int64(stop), _within_int64(step), length)


def _within_int64(bound: Any) -> Any:
    return bound if isinstance(bound, Symbol) else max(-END, min(bound, END))


@rule("select")
def _select(g: Graph, input: Value, dim: int, index: Any) -> Value:
    return g.op("Gather", input, _long(g, index), axis=dim)


def _vector(g: Graph, items: Any) -> Value:
    """A list or an array that serves as an index."""
    if isinstance(items, list | tuple) and any(isinstance(item, Symbol | Value) for item in items):
        return g.concat([g.unsqueeze(_long(g, item), 0) for item in items], 0)
    tensor = penlight.tensor(items)
    return g.constant(tensor if tensor.dtype in _MASKS else tensor.long())


def _is_array(part: Any) -> bool:
    return isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def _parts(g: Graph, index: Any) -> list[Any]:
    """A list that holds more than numbers counts as a tuple."""
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list)
        and any(_is_array(part) or isinstance(part, Value | slice | EllipsisType | None) for part in index)
    )
    return [
        _vector(g, part) if type(part) is bool or (_is_array(part) and not isinstance(part, Value)) else part
        for part in (index if is_tuple else (index,))
    ]


def _width(part: Any) -> int:
    if isinstance(part, Value) and part.dtype in _MASKS:
        return part.ndim
    return part is not None and part is not ...


def _true_positions(g: Graph, mask: Value) -> list[Value]:
    found = g.op("NonZero", g.cast(mask, penlight.bool))
    return [_select(g, found, 0, dim) for dim in range(mask.ndim)]


@rule("getitem")
def _(g: Graph, input: Value, index: Any) -> Value:
    parts, dim = _parts(g, index), 0
    picked: dict[int, Value] = {}
    skipped = input.ndim - sum(map(_width, parts))
    for part in parts:
        if part is None:
            input, dim = g.unsqueeze(input, dim), dim + 1
        elif part is ...:
            dim += skipped
        elif isinstance(part, slice):
            input, dim = _slice(g, input, dim, part), dim + 1
        elif isinstance(part, Value) and part.dtype in _MASKS:
            if not part.ndim:
                input, part = g.unsqueeze(input, dim), g.unsqueeze(part, 0)
            picked |= dict(enumerate(_true_positions(g, part), dim))
            dim += part.ndim
        elif isinstance(part, Value) and part.ndim:
            picked[dim], dim = _long(g, part), dim + 1
        else:
            input = _select(g, input, dim, part if isinstance(part, Value | Symbol) else operator.index(part))
    return _pick(g, input, picked) if picked else input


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


def _is_basic(part: Any) -> bool:
    if isinstance(part, Tensor):
        return part.ndim == 0 and part.dtype not in _MASKS
    return part is None or part is ... or (isinstance(part, int | slice) and type(part) is not bool)


def _assign(input: Tensor, index: Any, value: Any, accumulate: bool = False) -> Tensor:
    parts = index if isinstance(index, tuple) else (index,)
    values = penlight.as_tensor(value, input.dtype, input.device)
    if all(map(_is_basic, parts)) and not accumulate:
        target = input[index]
        return target.copy_(values.reshape(values.shape[max(values.ndim - target.ndim, 0) :]))
    mask = parts[0]
    if (
        len(parts) == 1
        and getattr(mask, "dtype", None) is penlight.bool
        and not values.ndim
        and not accumulate
    ):
        return input.masked_fill_(mask[(..., *[None] * (input.ndim - mask.ndim))], values)
    places = penlight.arange(input.numel(), device=input.device).view(input.shape)[index]
    values = values.reshape(values.shape[max(values.ndim - places.ndim, 0) :]).expand(places.shape)
    scatter = input.flatten().scatter_add if accumulate else input.flatten().scatter
    return input.copy_(scatter(0, places.flatten(), values.flatten()).view(input.shape))


@definition("setitem")
def _(input: Tensor, index: Any, value: Any) -> None:
    _assign(input, index, value)


@definition("index_put_")
def _(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool) -> Tensor:
    _assign(input, tuple(indices), values, accumulate)
    return input


@definition("_assign")
def _(input: Tensor, src: Any) -> Tensor:
    return penlight.as_tensor(src, input.dtype, input.device).expand(input.shape).clone()


@definition("fill_")
def _(input: Tensor, value: Any) -> Tensor:
    return input.copy_(value)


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
