"""Scaled dot-product attention."""

from __future__ import annotations

from math import inf, sqrt

from penlight import _C, _dtypes
from penlight._dtypes import HALVES
from penlight._ops.dropout import dropout
from penlight._ops.products import matmul, require_broadcast_to, require_one_dtype
from penlight._ops.registry import composite
from penlight._ops.rules import require_kind, widened
from penlight._tensor import Tensor

_NAME = "scaled_dot_product_attention"


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, grouped: bool) -> None:
    require_one_dtype(_NAME, query, key)
    require_one_dtype(_NAME, query, value)
    require_kind(_NAME, query.dtype, "float")
    shapes = f"{tuple(query.shape)}, {tuple(key.shape)} and {tuple(value.shape)}"
    rank = min(query.ndim, key.ndim, value.ndim)
    if rank < 2 or query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise RuntimeError(f"{_NAME} needs shapes (*, L, E), (*, S, E) and (*, S, V), but got {shapes}")
    if grouped and rank < 3:
        raise IndexError(f"{_NAME}: enable_gqa needs a dimension of heads, but the shapes are {shapes}")
    if mask is not None and mask.dtype not in (_dtypes.bool, _dtypes.float32, query.dtype):
        raise RuntimeError(f"{_NAME} needs a mask of bool, float32 or {query.dtype}, but got {mask.dtype}")


def _repeat_heads(shared: Tensor, heads: int) -> Tensor:
    *batch, own, length, width = shared.shape
    if own == heads:
        return shared
    if own == 0 or heads % own:
        raise RuntimeError(
            f"{_NAME}: {heads} query heads cannot be divided evenly among {own} of key or value"
        )
    return shared.unsqueeze(-3).expand(*batch, own, heads // own, length, width).flatten(-4, -3)


def _bias(scores: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    """What the masks add to the scores."""
    bias = scores.new_zeros(())
    if mask is not None:
        require_broadcast_to(_NAME, mask, scores.shape)
        bias = bias.where(mask, -inf) if mask.dtype is _dtypes.bool else mask
    if causal:
        bias = bias.where(_C.full(scores.shape[-2:], True, _dtypes.bool, scores.device).tril(), -inf)
    return bias


@composite("functional")
def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """`dropout(softmax(scale * query @ key.mT + attn_mask)) @ value`; `scale` is `width ** -0.5` by default.

    A bool mask is true where a query may see a key. With `is_causal`, query `i` sees keys 0 to `i` at most. A
    query that sees no key gives zeros. With `enable_gqa`, neighbouring query heads share a key and a value.
    """
    _check(query, key, value, attn_mask, enable_gqa)
    if query.dtype in HALVES:
        mask = None if attn_mask is None else widened(attn_mask)
        operands = (widened(query), widened(key), widened(value), mask, dropout_p, is_causal)
        return scaled_dot_product_attention(*operands, scale=scale, enable_gqa=enable_gqa).to(query.dtype)
    if enable_gqa:
        key, value = _repeat_heads(key, query.shape[-3]), _repeat_heads(value, query.shape[-3])
    if scale is None:
        scale = 1 / sqrt(max(query.shape[-1], 1))
    scores = matmul(query * scale, key.mT)
    sighted = None
    if attn_mask is not None:
        # The softmax of a row that is masked throughout would be NaN, and so would its gradient.
        bias = _bias(scores, attn_mask, is_causal)
        sighted = (bias != -inf).any((-1,), keepdim=True)
        scores = scores + bias.where(sighted, 0)
    elif is_causal:
        scores = scores + _bias(scores, None, is_causal)
    weights = scores.softmax(-1)
    result = matmul(dropout(weights, dropout_p, True) if dropout_p > 0 else weights, value)
    return result if sighted is None else result.where(sighted, 0)
