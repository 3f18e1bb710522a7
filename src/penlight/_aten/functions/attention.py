"""The fused attention ops that PyTorch leaves in exported and traced programs."""

from __future__ import annotations

from math import inf, sqrt
from typing import Any

from penlight._aten.functions.layers import _safe_softmax
from penlight._aten.functions.own import functional, own
from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.rules import widened

_linear = functional["linear"]
_KEY_PADDING = 1  # the `mask_type` of a mask with a row for each sample


def _scale(query: Tensor, scale: float | None) -> float:
    return 1 / sqrt(max(query.shape[-1], 1)) if scale is None else scale


def _for_each_head(shared: Tensor, query: Tensor) -> Tensor:
    return widened(shared).repeat_interleave(query.shape[-3] // shared.shape[-3], -3)


def _scores(query: Tensor, key: Tensor, mask: Tensor | None, causal: bool, scale: float | None) -> Tensor:
    scores = widened(query) @ widened(key).mT * _scale(query, scale)
    if causal:
        scores = scores.where(scores.new_ones(scores.shape[-2:], dtype=dtypes.bool).tril(), -inf)
    return scores if mask is None else scores + mask


def _check(query: Tensor, dropout_p: float, mask: Tensor | None) -> None:
    if query.ndim != 4 or dropout_p or not (mask is None or mask.is_floating_point()):
        raise RuntimeError(
            "flash attention takes tensors of 4 dimensions, no dropout, and a mask that is added"
        )


@own("_scaled_dot_product_flash_attention_for_cpu")
def _(
    query: Tensor, key: Tensor, value: Tensor, dropout_p: float, causal: bool, *, attn_mask: Any, scale: Any
) -> tuple[Tensor, Tensor]:
    """Also gives the logarithm of each softmax's denominator, or 0 where a query sees no key."""
    _check(query, dropout_p, attn_mask)
    attend = functional["scaled_dot_product_attention"]
    result = attend(query, key, value, attn_mask, 0.0, causal, scale=scale, enable_gqa=True)
    totals = _scores(query, _for_each_head(key, query), attn_mask, causal, scale).detach().logsumexp(-1)
    return result, totals.masked_fill(totals == -inf, 0)


@own("_scaled_dot_product_flash_attention_for_cpu_backward")
def _(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    result: Tensor,
    totals: Tensor,
    dropout_p: float,
    causal: bool,
    *,
    attn_mask: Any,
    scale: Any,
) -> tuple[Tensor, ...]:
    """`result` and `totals` may be of more keys than these, as when a sequence is attended in parts."""
    _check(query, dropout_p, attn_mask)
    grad, weights = (
        widened(grad),
        (_scores(query, _for_each_head(key, query), attn_mask, causal, scale) - totals[..., None]).exp(),
    )
    pull = grad @ _for_each_head(value, query).mT - (grad * result).sum(-1, True)
    pull = pull * weights * _scale(query, scale)
    found = pull @ _for_each_head(key, query), pull.mT @ widened(query), weights.mT @ grad
    return tuple(
        each.unflatten(1, (like.shape[1], -1)).sum(2).to(like.dtype)
        for each, like in zip(found, (query, key, value))
    )


@own()
def _scaled_dot_product_attention_math(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Any,
    dropout_p: float,
    causal: bool,
    kept: Any,
    *,
    scale: Any,
    enable_gqa: bool,
) -> tuple[Tensor, Tensor]:
    if enable_gqa:
        key, value = _for_each_head(key, query), _for_each_head(value, query)
    weights = _safe_softmax(_scores(query, key, mask, causal, scale), -1)
    if dropout_p and kept is not None:
        raise NotImplementedError("attention draws its own mask for dropout; leave dropout_mask out")
    weights = functional["dropout"](weights, dropout_p)
    return (weights @ widened(value)).to(query.dtype), weights.to(query.dtype)


@own()
def _native_multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None,
    need_weights: bool,
    average: bool,
    mask_type: int | None,
) -> tuple[Tensor, Tensor | None]:
    """Whatever is not zero in the mask is hidden."""
    if query.ndim != 3 or query.shape[2] != width:
        raise RuntimeError(f"attention needs a query of shape (N, L, {width}), not {tuple(query.shape)}")
    query, key, value = (
        _linear(*each).unflatten(2, (heads, -1)).transpose(1, 2)
        for each in zip((query, key, value), weight.chunk(3), bias.chunk(3))
    )
    scores = query * _scale(query, None) @ key.mT
    if mask is not None:
        is_padding = mask.ndim == 2 and mask_type == _KEY_PADDING
        scores = scores.masked_fill((mask[:, None, None] if is_padding else mask) != 0, -inf)
    weights = scores.softmax(-1)
    result = _linear((weights @ value).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average else weights) if need_weights else None


@own()
def _transformer_encoder_layer_fwd(input: Tensor, *args: Any) -> Tensor:
    attention, (use_gelu, norm_first, eps), norms, linears = args[:6], args[6:9], args[9:13], args[13:17]
    mask, mask_type = args[17:]

    def attend(x: Tensor) -> Tensor:
        return _native_multi_head_attention(x, x, x, *attention, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(x: Tensor) -> Tensor:
        return _linear(functional["gelu" if use_gelu else "relu"](_linear(x, *linears[:2])), *linears[2:])

    def normalize(x: Tensor, parameters: Any) -> Tensor:
        return functional["layer_norm"](x, x.shape[-1:], *parameters, eps)

    for block, norm in ((attend, norms[:2]), (feed, norms[2:])):
        input = input + block(normalize(input, norm)) if norm_first else normalize(input + block(input), norm)
    return input
