"""Reductions, distances, scans, softmax and sorting."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.rules import widened
from penlight._graph.symbols import Symbol, maximum, same
from penlight.nn.functional import normalize
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.table import definition, rule


def _dims(rank: int, dim: Any) -> list[int]:
    """No dimension at all means every one."""
    named = (dim,) if isinstance(dim, int) else dim
    return sorted(at % rank for at in named) if named and rank else list(range(rank))


def _numeric(g: Graph, input: Value) -> Value:
    return (
        input if input.dtype.is_floating_point or input.dtype.itemsize >= 4 else g.cast(input, penlight.int32)
    )


def _reduce(op: str, g: Graph, input: Value, dim: Ints | None, keepdim: bool, dtype: Any = None) -> Value:
    values = _numeric(g, g.cast(input, g.dtype))
    return g.op(op, values, axes=_dims(input.ndim, dim), keepdims=int(keepdim)) if input.ndim else values


def _nan_flags(g: Graph, input: Value) -> Value:
    """1 for each NaN. Runtimes skip a NaN in a comparison or not, depending on its place."""
    return g.cast(g.op("IsNaN", input), penlight.float32)


def _extreme(op: str, g: Graph, input: Value, dim: Ints | None, keepdim: bool) -> Value:
    found = _reduce(op, g, input, dim, keepdim)
    if not (input.ndim and input.dtype.is_floating_point):
        return found
    flags = g.op("ReduceMax", _nan_flags(g, input), axes=_dims(input.ndim, dim), keepdims=int(keepdim))
    return g.op("Where", g.cast(flags, penlight.bool), g.cast(math.nan, found.dtype), found)


@rule("mean")
def _(g: Graph, input: Value, dim: Ints | None, keepdim: bool, dtype: Any = None) -> Value:
    """ONNX leaves the mean of nothing open, and a runtime may give 0."""
    mean, sizes = _reduce("ReduceMean", g, input, dim, keepdim), input.shape
    if all(type(sizes[at]) is int and sizes[at] for at in _dims(input.ndim, dim)):
        return mean
    is_empty = g.op("Not", g.cast(g.op("Size", input, shape=()), penlight.bool))
    return g.op("Where", is_empty, g.cast(math.nan, mean.dtype), mean)


rule("sum")(partial(_reduce, "ReduceSum"))
rule("prod")(partial(_reduce, "ReduceProd"))
rule("amax")(partial(_extreme, "ReduceMax"))
rule("amin")(partial(_extreme, "ReduceMin"))
rule("logsumexp")(partial(_reduce, "ReduceLogSumExp"))


@definition("any")
def _(input: Tensor, dim: Ints | None, keepdim: bool) -> Tensor:
    return input != 0 if dim == () else input.bool().sum(dim, keepdim) > 0


@definition("all")
def _(input: Tensor, dim: Ints | None, keepdim: bool) -> Tensor:
    return input.logical_not().any(dim, keepdim).logical_not()


def _position(op: str, g: Graph, input: Value, dim: int | None, keepdim: bool) -> Value:
    if dim is None or not input.ndim:
        return g.reshape(_position(op, g, g.reshape(input, [None]), 0, False), g.result.shape)
    found = g.op(op, _numeric(g, input), axis=dim, keepdims=int(keepdim))
    if not input.dtype.is_floating_point:
        return found
    flags = _nan_flags(g, input)
    has_nan = g.op("ReduceMax", flags, axes=_dims(input.ndim, dim), keepdims=int(keepdim))
    first_nan = g.op("ArgMax", flags, axis=dim, keepdims=int(keepdim))
    return g.op("Where", g.cast(has_nan, penlight.bool), first_nan, found)


rule("argmax")(partial(_position, "ArgMax"))
rule("argmin")(partial(_position, "ArgMin"))


def _variance(input: Tensor, dim: Any, unbiased: bool | None, keepdim: bool, *, correction: Any) -> Tensor:
    if type(dim) is bool:
        dim, unbiased = None, dim
    if correction is None:
        correction = int(unbiased is None or unbiased)
    dims = _dims(input.ndim, dim)
    values = input.to(penlight.promote_types(input.dtype, penlight.float32))
    squares = (values - values.mean(dims, True)).square().sum(dims, keepdim)
    return squares / maximum(math.prod(input.shape[at] for at in dims) - correction, 0)


definition("var")(_variance)
definition("std")(lambda *args, **kwargs: _variance(*args, **kwargs).sqrt())


@definition("_norm")
def _(input: Tensor, order: float, dim: Ints | None, keepdim: bool) -> Tensor:
    sizes, dims = (
        input.abs().to(penlight.promote_types(input.dtype, penlight.float32)),
        _dims(input.ndim, dim),
    )
    if math.isinf(order):
        return sizes.amax(dims, keepdim) if order > 0 else sizes.amin(dims, keepdim)
    if order in (0, 1):
        return (sizes if order else sizes != 0).sum(dims, keepdim)
    if order == 2:
        return (sizes * sizes).sum(dims, keepdim).sqrt()
    return (sizes**order).sum(dims, keepdim) ** (1 / order)


@rule("cumsum")
def _(g: Graph, input: Value, dim: int, dtype: Any) -> Value:
    return g.op("CumSum", _numeric(g, g.cast(input, g.dtype)), g.number(dim)) if input.ndim else input


def _softmax(op: str, g: Graph, input: Value, dim: int, dtype: Any) -> Value:
    values = g.cast(input, g.dtype)
    if not input.ndim:
        return g.squeeze(g.op(op, g.unsqueeze(values, 0), axis=0), 0)
    if g.opset >= 13:
        return g.op(op, values, axis=dim)
    order = list(range(input.ndim))  # the older op merges all dimensions from its axis on
    order[dim], order[-1] = order[-1], order[dim]
    return g.transpose(g.op(op, g.transpose(values, order), axis=input.ndim - 1), order)


rule("softmax")(partial(_softmax, "Softmax"))
rule("log_softmax")(partial(_softmax, "LogSoftmax"))


@rule("topk")
def _topk(g: Graph, input: Value, k: Any, dim: int, largest: bool, sorted: bool = True) -> list[Value]:
    if not input.ndim:
        return [input, g.number(0)]
    shape = list(input.shape)
    shape[dim] = k
    if same(k, 0):  # which TopK refuses
        return [g.slice(input, dim, 0, 0, 1, 0)] * 2
    return g.outputs(2, "TopK", _numeric(g, input), g.sizes([k]), axis=dim, largest=int(largest), shape=shape)


@rule("sort")
def _sort(g: Graph, input: Value, dim: int, descending: bool, stable: bool | None) -> list[Value]:
    """ONNX keeps equal elements in their order."""
    return _topk(g, input, input.shape[dim] if input.ndim else 1, dim, descending)


rule("argsort")(lambda *arguments: _sort(*arguments)[1])


@rule("_ranking")
def _(g: Graph, input: Value, dim: int, descending: bool, count: Any) -> Value:
    return _topk(g, input, count, dim, descending)[1]


def _with_mean(spread: Any, input: Tensor, dim: Any, unbiased: Any, keepdim: bool, *, correction: Any) -> Any:
    dims = _dims(input.ndim, None if type(dim) is bool else dim)
    return spread(input, dim, unbiased, keepdim, correction=correction), input.mean(dims, keepdim)


definition("var_mean")(partial(_with_mean, penlight.var))
definition("std_mean")(partial(_with_mean, penlight.std))


@definition("cosine_similarity")
def _(first: Tensor, second: Tensor, dim: int, eps: float) -> Tensor:
    first, second = (
        normalize(widened(each), 2, dim, eps) for each in penlight.broadcast_tensors(first, second)
    )
    return (first * second).sum(dim)


@definition("cdist")
def _(first: Tensor, second: Tensor, p: float, compute_mode: str) -> Any:
    if not any(isinstance(size, Symbol) for size in (*first.shape, *second.shape)):
        return NotImplemented
    return penlight.linalg.vector_norm(first.unsqueeze(-2) - second.unsqueeze(-3), p, -1)


@definition("diff")
def _(input: Tensor, n: int, dim: int, prepend: Tensor | None, append: Tensor | None) -> Tensor:
    if n == 0:
        return input.clone()
    result = widened(penlight.cat([part for part in (prepend, input, append) if part is not None], dim))
    leading = [slice(None)] * (dim % input.ndim)
    for _ in range(n):
        later, earlier = result[*leading, 1:], result[*leading, :-1]
        result = later != earlier if result.dtype is penlight.bool else later - earlier
    return result
