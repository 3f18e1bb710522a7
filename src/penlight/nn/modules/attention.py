"""Multi-head attention as a layer."""

from __future__ import annotations

from penlight import Tensor
from penlight._ops.nn import multi_head
from penlight.nn import functional as F
from penlight.nn import init
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.linear import NonDynamicallyQuantizableLinear
from penlight.nn.modules.module import Module
from penlight.nn.modules.utils import (
    new_parameter,
)

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends with several heads, and projects the result.

    Inputs are (length, batch, features), or with `batch_first` (batch, length, features), or unbatched.
    In a boolean mask True forbids attention; a float mask is added to the scores.
    """

    __module__ = "penlight.nn.modules.activation"  # where pickles look for it

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) <= 0:
            raise ValueError(
                f"MultiheadAttention: embed_dim={embed_dim} and num_heads={num_heads} must be positive"
            )
        if embed_dim % num_heads:
            raise AssertionError(
                f"MultiheadAttention: embed_dim={embed_dim} does not divide into {num_heads} heads"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if width is None else width for width in (kdim, vdim))
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        self._qkv_same_embed_dim = packed = self.kdim == self.vdim == embed_dim
        shapes = {
            "in_proj_weight": (packed, (3 * embed_dim, embed_dim)),
            "q_proj_weight": (not packed, (embed_dim, embed_dim)),
            "k_proj_weight": (not packed, (embed_dim, self.kdim)),
            "v_proj_weight": (not packed, (embed_dim, self.vdim)),
            "in_proj_bias": (bias, (3 * embed_dim,)),
            "bias_k": (add_bias_kv, (1, 1, embed_dim)),
            "bias_v": (add_bias_kv, (1, 1, embed_dim)),
        }
        for name, (wanted, shape) in shapes.items():
            self.register_parameter(name, new_parameter(shape, device, dtype) if wanted else None)
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, tensors in (
            (
                init.xavier_uniform_,
                (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            ),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def merge_masks(
        self, attn_mask: Tensor | None, key_padding_mask: Tensor | None, query: Tensor
    ) -> tuple[Tensor | None, int | None]:
        """One mask for a batch-first query, and its kind: 1 if it is over keys, 2 if over pairs."""
        if attn_mask is None:
            return key_padding_mask, None if key_padding_mask is None else 1
        batch, length, _ = query.shape
        if attn_mask.dim() == 3:
            pairs = attn_mask.view(batch, -1, length, length)
        else:
            pairs = attn_mask.expand(batch, self.num_heads, length, length)
        if key_padding_mask is None:
            return pairs, 2
        return pairs + key_padding_mask[:, None, None].expand(-1, self.num_heads, -1, -1), 2

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output, and with `need_weights` the attention weights. Without them attention is faster."""
        projections = multi_head.Projections(
            self.in_proj_weight if self._qkv_same_embed_dim else None,
            (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            self.in_proj_bias,
            self.embed_dim,
            self.num_heads,
        )
        heads = multi_head.Heads(projections, query, key, value, self.batch_first)
        heads.mask(attn_mask, key_padding_mask, is_causal)
        heads.extend(self.bias_k, self.bias_v, self.add_zero_attn)
        mixed, weights = heads.attend(
            self.dropout if self.training else 0.0, need_weights, average_attn_weights
        )
        return F.linear(mixed, self.out_proj.weight, self.out_proj.bias), weights
