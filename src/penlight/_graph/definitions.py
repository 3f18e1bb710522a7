"""Ops said in other ops, where their own definitions would fix a size or hide a value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import EllipsisType
from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Size
from penlight._dispatch.definitions import composite
from penlight._dispatch.exporting import state
from penlight._dispatch.registry import OPS, F, Function
from penlight._dispatch.rules import widened
from penlight._graph.arguments import leaves
from penlight._graph.shapes import broadcast, is_mask
from penlight._graph.symbols import Symbol
from penlight._graph.traced import unwatched

COMMON: dict[str, Function] = {}
WITHOUT_WRITES: dict[str, Function] = {}  # for a functional graph
_ALL = slice(None)
_END = 2**63 - 1


def entering(table: dict[str, Function], names: str) -> Callable[[F], F]:
    def enter(function: F) -> F:
        table.update(dict.fromkeys(names.split(), function))
        return function

    return enter


common, without_writes = partial(entering, COMMON), partial(entering, WITHOUT_WRITES)


# Subscripts come down to `select`, `unsqueeze` and these three, which are ATen's slice, index and index_put.
@composite()
def _slice(input: Tensor, dim: int, start: int | None, end: int | None, step: int) -> Tensor:
    return input[(*[_ALL] * dim, slice(start, end, step))]


@composite()
def _pick(input: Tensor, indices: Sequence[Tensor | None]) -> Tensor:
    return input[tuple(_ALL if index is None else index for index in indices)]


@composite(inplace=True)
def _put(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool) -> Tensor:
    if accumulate:
        return input.index_put(indices, values, True)  # type: ignore[arg-type]
    result = input.clone()
    result[tuple(_ALL if index is None else index for index in indices)] = values
    return result


def _is_array(part: Any) -> bool:
    return isinstance(part, list | tuple | range) or getattr(part, "ndim", 0) > 0


def _number(part: Any) -> Any:
    if isinstance(part, Tensor):
        return part.item()
    return part if part is None or isinstance(part, Symbol) else max(-_END, min(operator.index(part), _END))


def _part(part: Any) -> Any:
    if isinstance(part, slice):
        return slice(*map(_number, (part.start, part.stop, part.step)))
    if part is None or part is ...:
        return part
    if isinstance(part, bool) or (_is_array(part) and not isinstance(part, Tensor)):
        part = OPS["tensor"](bool(part) if isinstance(part, bool) else part, device="cpu")
        return part if is_mask(part) else part.long()
    if isinstance(part, Tensor) and (part.ndim or is_mask(part)):
        return part.bool() if is_mask(part) else part
    return _number(part)


def _split(input: Tensor, index: Any) -> tuple[Tensor, list[Tensor | None]]:
    """The view that an index's numbers and slices make, and the tensors that then pick from it."""
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list)
        and any(_is_array(part) or isinstance(part, Tensor | slice | EllipsisType | None) for part in index)
    )
    parts = list(map(_part, index if is_tuple else (index,)))
    skipped = input.ndim - sum(
        part.ndim if is_mask(part) else part is not None and part is not ... for part in parts
    )
    if skipped < 0:
        raise IndexError(f"too many indices for a tensor of {input.ndim} dimensions")
    indices: list[Tensor | None] = []
    dim = 0
    for part in parts:
        if part is None or (is_mask(part) and not part.ndim):
            input = input.unsqueeze(dim)
            part = _ALL if part is None else part.unsqueeze(0)
        if isinstance(part, Tensor):
            indices.append(part)
            dim += part.ndim if is_mask(part) else 1
        elif part is ...:
            indices += [None] * skipped
            dim += skipped
        elif isinstance(part, slice):
            if any(end is not None for end in (part.start, part.stop, part.step)):
                input = _slice(input, dim, part.start, part.stop, 1 if part.step is None else part.step)
            indices.append(None)
            dim += 1
        else:
            input = input.select(dim, part)
    while indices and indices[-1] is None:
        indices.pop()
    return input, indices


@common("getitem _basic_index")
def _(input: Tensor, index: Any) -> Tensor:
    view, indices = _split(input, index)
    if indices:
        return _pick(view, indices)
    return input.view_as(input) if view is input else view


@common("_narrow")
def _(input: Tensor, dim: int, start: int, end: int) -> Tensor:
    return _slice(input, dim % input.ndim, start, end, 1)


@common("_index")
def _(input: Tensor, dim: int, indices: Sequence[Tensor]) -> Tensor:
    return _pick(input, [*[None] * dim, *indices])


@common("_index_put")
def _(input: Tensor, dim: int, indices: Sequence[Tensor], values: Tensor, accumulate: bool) -> Any:
    if dim and accumulate:
        return NotImplemented
    return _put(input, [*[None] * dim, *indices], values, accumulate)


def _assign(input: Tensor, index: Any, value: Any, accumulate: bool = False) -> Tensor:
    view, indices = _split(input, index)
    if not indices and not accumulate and isinstance(value, int | float | complex):
        view.fill_(value)
        return input
    values = (
        value if isinstance(value, Tensor) else OPS["tensor"](value, dtype=input.dtype, device=input.device)
    )
    while (
        values.ndim > (0 if indices else view.ndim) and type(values.shape[0]) is int and values.shape[0] == 1
    ):
        values = values.squeeze(0)
    if indices:
        _put.in_place(view, indices, values if values.ndim else values.to(input.dtype), accumulate)
    else:
        values = (
            values.reshape(values.shape[values.ndim - view.ndim :]) if values.ndim > view.ndim else values
        )
        view.add_(values) if accumulate else view.copy_(values)
    return input


@common("setitem")
def _(input: Tensor, index: Any, value: Any) -> None:
    _assign(input, index, value)


@without_writes("index_put_")
def _(input: Tensor, indices: Sequence[Tensor], values: Tensor, accumulate: bool) -> Tensor:
    return _assign(input, tuple(indices), values, accumulate)


@common("tensor")
def _(data: Any, *, dtype: Any, device: Any, **options: Any) -> Tensor:
    if isinstance(data, Tensor):
        return data.detach().to(device=device, dtype=dtype, copy=True)
    given = state.recorder.for_example(data)
    with unwatched():
        example = OPS["tensor"](given, dtype=dtype, device=device)

    def stacked(part: Any, values: Tensor) -> Tensor:
        if not any(isinstance(leaf, Tensor | Symbol) for leaf in leaves(part)):
            with unwatched():
                constant = values.clone()
            return constant.clone()  # each run of the graph needs one of its own, to write to
        if isinstance(part, list | tuple):
            with unwatched():
                rows = values.unbind()
            return OPS["stack"](list(map(stacked, part, rows)))
        if isinstance(part, Symbol):
            return OPS["scalar_tensor"](part, dtype=values.dtype, device=values.device)
        part = part.detach().to(values.device, values.dtype)
        return part if part.ndim == values.ndim else part.reshape(())

    return stacked(data, example)


@common("broadcast_shapes")
def _(*shapes: Any) -> Any:
    found = broadcast(*((shape,) if isinstance(shape, int) else shape for shape in shapes))
    with unwatched():
        OPS["broadcast_shapes"](*state.recorder.for_example(shapes))
    return NotImplemented if any(size is None for size in found) else Size(found)


@common("equal")
def _(input: Tensor, other: Tensor) -> Any:
    return input.shape == other.shape and (input == other).all().item()


@without_writes("_assign")
def _(input: Tensor, src: Any) -> Tensor:
    return OPS["as_tensor"](src, input.dtype, input.device).expand(input.shape).clone()


@without_writes("fill_")
def _(input: Tensor, value: Any) -> Tensor:
    return input.copy_(value)


@without_writes("normal_")
def _(input: Tensor, mean: float, std: float, *, generator: None) -> Tensor:
    return input.copy_(OPS["randn_like"](input) * std + mean)


@without_writes("uniform_")
def _(input: Tensor, low: float = 0, to: float = 1, **named: Any) -> Tensor:
    low = named.get("from", low)
    return input.copy_(OPS["rand_like"](input) * (to - low) + low)


@without_writes("bernoulli_")
def _(input: Tensor, p: Any, *, generator: None) -> Tensor:
    return input.copy_(OPS["rand"](input.shape, device=input.device) < p)


def scattered(whole: Tensor, view_of: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """`whole`, with `values` in the places that `view_of` picks from a tensor of its shape."""
    places = view_of(OPS["arange"](math.prod(whole.shape), device=whole.device).view(whole.shape))
    return whole.flatten().scatter(0, places.flatten(), values.flatten()).view(whole.shape)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    *,
    scale: float | None,
    enable_gqa: bool,
) -> Tensor:
    """`scaled_dot_product_attention` as products and a softmax, in float32 or wider."""
    query, key, value = map(widened, (query, key, value))
    if enable_gqa:
        key, value = (each.repeat_interleave(query.shape[-3] // each.shape[-3], -3) for each in (key, value))
    query = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    bias = None if mask is None and not is_causal else query.new_zeros(())
    if mask is not None:
        bias = query.new_zeros(()).where(mask, -math.inf) if mask.dtype is dtypes.bool else widened(mask)
    if bias is not None and is_causal:
        rows, columns = (OPS["arange"](each.shape[-2], device=query.device) for each in (query, key))
        bias = bias.where(columns <= rows.unsqueeze(1), -math.inf)
    return OPS["_attend"](query, key, value, bias, dropout_p, False)[0]
