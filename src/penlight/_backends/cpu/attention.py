"""Fused attention in float32, which the half types reach through the definition if they need gradients."""

from __future__ import annotations

from penlight import _C
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import derivative
from penlight._dispatch.kernels import fused, tuned
from penlight._ops.nn.attention import scaled_dot_product_attention

tuned(scaled_dot_product_attention)(_C.attention)
fused(scaled_dot_product_attention)(_C.attention_forward)


@derivative(scaled_dot_product_attention, "query", "key", "value")
def _(
    grad: Tensor,
    result: Tensor,
    saved: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    gradients: tuple[Tensor, Tensor, Tensor] = _C.attention_backward(
        grad, result, saved, query, key, value, attn_mask, is_causal, scale, enable_gqa
    )
    return gradients
