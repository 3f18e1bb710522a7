"""Attention in the half types, as the graphs that cuDNN fuses. It has no engine for float32."""

from __future__ import annotations

from functools import lru_cache
from math import inf, sqrt
from typing import Any

from penlight._backends.cuda.cudnn.graph import Graph, Value
from penlight._backends.cuda.cudnn.library import is_enabled
from penlight._backends.cuda.memory import empty
from penlight._core import dtypes
from penlight._core.dtypes import HALVES, dtype, float32
from penlight._core.tensor import Tensor
from penlight._core.value_types import CUDA, Ints
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn.attention import are_moderate, scaled_dot_product_attention

_WIDTH_STEP, _WIDEST = 8, 128


def _scores(graph: Graph, query: Value, keys_transposed: Value, scale: Value, is_causal: bool) -> Value:
    scores = graph.pointwise("MUL", graph.matmul(query, keys_transposed), scale)
    if not is_causal:
        return scores
    rows, columns = (graph.pointwise("GEN_INDEX", scores, into=dtypes.int32, axis=axis) for axis in (2, 3))
    visible = graph.pointwise("CMP_GE", rows, columns, into=dtypes.bool)
    return graph.pointwise("BINARY_SELECT", scores, graph.number(-inf), visible)


@lru_cache(maxsize=256)
def _forward(queries: Ints, keys: Ints, kind: dtype, is_causal: bool, scale: float) -> Graph | None:
    graph = Graph()
    query, key, value = (
        graph.memory(queries, kind),
        graph.memory(keys, kind, transposed=True),
        graph.memory(keys, kind),
    )
    result, log_totals = graph.memory(queries, kind), graph.memory((*queries[:3], 1), float32)
    scores = _scores(graph, query, key, graph.number(scale), is_causal)
    largest = graph.reduce_rows("MAX", scores)
    weights = graph.pointwise("EXP", graph.pointwise("SUB", scores, largest))
    totals = graph.reduce_rows("ADD", weights)
    graph.pointwise("ADD", largest, graph.pointwise("LOG", totals), into=log_totals)
    graph.matmul(graph.pointwise("DIV", weights, totals, into=kind), value, result)
    return graph.built()


@lru_cache(maxsize=256)
def _backward(queries: Ints, keys: Ints, kind: dtype, is_causal: bool, scale: float) -> Graph | None:
    graph = Graph()
    query, result, grad = (graph.memory(queries, kind) for _ in range(3))
    key, value = (graph.memory(keys, kind, transposed=True) for _ in range(2))
    log_totals, factor = graph.memory((*queries[:3], 1), float32), graph.number(scale)
    of_query, of_key, of_value = (graph.memory(shape, kind) for shape in (queries, keys, keys))
    levels = graph.reduce_rows("ADD", graph.pointwise("MUL", grad, result))
    levels = graph.pointwise("MUL", levels, graph.number(1))  # the pattern has a place for dropout's scale
    scores = _scores(graph, query, key, factor, is_causal)
    weights = graph.pointwise("EXP", graph.pointwise("SUB", scores, log_totals))
    graph.matmul(graph.transpose(weights, kind), grad, of_value)
    slopes = graph.pointwise("MUL", graph.pointwise("SUB", graph.matmul(grad, value), levels), weights)
    slopes = graph.pointwise("MUL", slopes, factor)
    graph.matmul(graph.transpose(slopes, kind), query, of_key)
    graph.matmul(slopes, graph.transpose(key, kind), of_query)
    return graph.built()


def _settings(query: Tensor, key: Tensor, is_causal: bool, scale: float | None) -> tuple[Any, ...]:
    scale = 1 / sqrt(query.shape[-1]) if scale is None else scale
    return tuple(query.shape), tuple(key.shape), query.dtype, bool(is_causal), scale


def _attend(
    needs_backward: bool,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> Any:
    if not is_enabled() or mask is not None or dropout_p or not query.ndim == key.ndim == 4:
        return NotImplemented
    (*batch, _, width), is_one_type = query.shape, query.dtype is key.dtype is value.dtype
    fits = key.shape == value.shape == (*batch, key.shape[2], width) and query.numel() and key.numel()
    if not (is_one_type and fits and width % _WIDTH_STEP == 0 and width <= _WIDEST):
        return NotImplemented
    settings = _settings(query, key, is_causal, scale)
    graph = _forward(*settings) if settings[-1] > 0 else None
    if graph is None or (needs_backward and _backward(*settings) is None):
        return NotImplemented
    if is_causal and not are_moderate(query, key, value):  # cuDNN would let a hidden NaN through
        return NotImplemented
    result, log_totals = empty(query.shape, query.dtype), empty(query.shape[:3], float32)
    graph.run(query, key, value, result, log_totals)
    return (result, log_totals) if needs_backward else result


tuned(scaled_dot_product_attention, *HALVES, on=CUDA)(lambda *arguments: _attend(False, *arguments))
fused(scaled_dot_product_attention, on=CUDA)(lambda *arguments: _attend(True, *arguments))


@derivative(scaled_dot_product_attention, "query", "key", "value", on=CUDA)
def _(
    grad: Tensor,
    result: Tensor,
    saved: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    is_causal: bool,
    scale: float | None,
) -> list[Tensor]:
    graph = _backward(*_settings(query, key, is_causal, scale))
    assert graph
    gradients = [empty(each.shape, each.dtype) for each in (query, key, value)]
    graph.run(query, result, grad, key, value, saved, *gradients)
    return gradients
