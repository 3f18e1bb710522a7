"""Scaled dot-product attention."""

from __future__ import annotations

from math import inf, sqrt

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.exporting import is_capturing
from penlight._dispatch.levels import all_slices
from penlight._dispatch.rules import require_kind, widened
from penlight._ops.linalg.products import matmul, require_broadcast_to, require_one_dtype
from penlight._ops.nn.dropout import dropout
from penlight._ops.shape.copies import _full
from penlight._ops.shape.joins import stack

_NAME = "scaled_dot_product_attention"
_LARGEST_MODERATE = 1e15  # products of two such numbers, and their sums, stay finite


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
    if mask is not None and mask.dtype not in (dtypes.bool, dtypes.float32, query.dtype):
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


def _bias(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool) -> Tensor | None:
    """What the masks add to the scores."""
    if mask is None and not causal:
        return None
    bias, lengths = query.new_zeros(()), (query.shape[-2], key.shape[-2])
    if mask is not None:
        require_broadcast_to(
            _NAME, mask, (*_C.broadcast_shapes([query.shape[:-2], key.shape[:-2]]), *lengths)
        )
        bias = bias.where(mask, -inf) if mask.dtype is dtypes.bool else mask
    if causal:
        bias = bias.where(_full(lengths, True, dtypes.bool, query.device).tril(), -inf)
    return bias


def _finite_part(tensor: Tensor) -> Tensor:
    return tensor.where(tensor.isfinite(), 0)


def _softmax_of_seen(scores: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """The weights, and which queries see a key. The others would get NaN, and so would their gradients."""
    sighted = (bias != -inf).any((-1,), keepdim=True)
    return (scores + bias.where(sighted, 0)).softmax(-1), sighted


def _dropped(weights: Tensor, dropout_p: float) -> Tensor:
    return dropout(weights, dropout_p, True) if dropout_p > 0 else weights


def _attend_moderate(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_p: float, need_weights: bool
) -> tuple[Tensor, ...]:
    """`_attend` by arithmetic alone, which hides a key only if its score and its value are finite."""
    scores = matmul(query, key.mT)
    weights, sighted = (scores.softmax(-1), None) if bias is None else _softmax_of_seen(scores, bias)
    weights = _dropped(weights, dropout_p)
    results = (matmul(weights, value), weights)[: 1 + need_weights]
    return results if sighted is None else tuple(result.where(sighted, 0) for result in results)


def _attend_any(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor, dropout_p: float
) -> tuple[Tensor, ...]:
    """Products are taken of the finite parts, and what is not finite is put back where a query sees it."""
    seen, given = bias != -inf, matmul(query.detach(), key.detach().mT)
    scores = matmul(_finite_part(query), _finite_part(key).mT).where(given.isfinite(), given)
    weights = _dropped(_softmax_of_seen(scores.where(seen, 0), bias)[0].where(seen, 0), dropout_p)
    return mix_seen(weights, value, seen), weights


def mix_seen(weights: Tensor, value: Tensor, seen: Tensor) -> Tensor:
    """`weights @ value`, which a NaN or an infinity among the values spoils only where it is `seen`."""
    seen = seen.to(value.dtype) * value.new_ones((1, value.shape[-2]))
    spoilt = matmul(seen, (~value.isfinite()).to(value.dtype)) > 0
    return matmul(weights, value).detach().where(spoilt, matmul(weights, _finite_part(value)))


def are_moderate(*tensors: Tensor) -> bool:
    """It reads one number, so a GPU is waited for once."""
    peaks = [each.detach().norm(inf) for each in tensors if each.numel() and not each.is_meta]
    return not peaks or all_slices(stack(peaks)).amax().item() < _LARGEST_MODERATE


@composite(autocast="lower")
def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, dropout_p: float, need_weights: bool
) -> tuple[Tensor, ...]:
    """The mixed values for a scaled query, then the weights if needed. A bias of -inf hides a key wholly."""
    if bias is None or (not is_capturing() and are_moderate(query, key, value)):  # a graph serves all values
        return _attend_moderate(query, key, value, bias, dropout_p, need_weights)
    return _attend_any(query, key, value, bias, dropout_p)[: 1 + need_weights]


@composite("functional", autocast="lower")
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
    query that sees no key gives zeros, and a hidden key has no effect even if it holds NaN. With
    `enable_gqa`, neighbouring query heads share a key and a value.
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
    return _attend(query * scale, key, value, _bias(query, key, attn_mask, is_causal), dropout_p, False)[0]
