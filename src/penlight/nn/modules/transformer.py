"""The encoder and the decoder of the original Transformer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._dispatch.exporting import is_capturing
from penlight._dispatch.levels import parts_of
from penlight.nn import functional as F
from penlight.nn import init
from penlight.nn.common_types import Device, DType
from penlight.nn.modules.activation import MultiheadAttention
from penlight.nn.modules.container import ModuleList
from penlight.nn.modules.dropout import Dropout
from penlight.nn.modules.linear import Linear
from penlight.nn.modules.module import Module
from penlight.nn.modules.normalization import LayerNorm

__all__ = [
    "Transformer",
    "TransformerDecoder",
    "TransformerDecoderLayer",
    "TransformerEncoder",
    "TransformerEncoderLayer",
]


def _get_activation_fn(activation: str) -> Callable[[Tensor], Tensor]:
    if activation not in ("relu", "gelu"):
        raise RuntimeError(f"activation must be 'relu', 'gelu' or a function, not {activation!r}")
    return getattr(F, activation)


class _Layer(Module):
    """Attention blocks and then a feed-forward block, each with its own norm, dropout and residual link."""

    _attentions: Sequence[str]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            setattr(
                self, name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common)
            )
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        blocks = range(1, len(self._attentions) + 2)
        for block in blocks:
            setattr(self, f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
        for block in blocks:
            setattr(self, f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _get_activation_fn(activation) if isinstance(activation, str) else activation

    def _residual(self, norm: Module, block: Callable[..., Tensor], x: Tensor, *args: Any) -> Tensor:
        return x + block(norm(x), *args) if self.norm_first else norm(x + block(x, *args))

    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Tensor:
        last_dropout = getattr(self, f"dropout{len(self._attentions) + 1}")
        return last_dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))


def _attend(
    attention: Module, x: Tensor, memory: Tensor, mask: Tensor | None, padding: Tensor | None, is_causal: bool
) -> Tensor:
    masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}
    return attention(x, memory, memory, need_weights=False, **masks)[0]


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network."""

    _attentions = ("self_attn",)

    def __getstate__(self) -> dict[str, Any]:
        # PyTorch picks a fused kernel by this number, and needs it in a pickle.
        activation = getattr(self, "activation", None)
        kernel = 1 if activation is F.relu else 2 if activation is F.gelu else 0
        return super().__getstate__() | {"activation_relu_or_gelu": kernel}

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        attended = self._residual(self.norm1, self._sa_block, src, src_mask, src_key_padding_mask, is_causal)
        return self._residual(self.norm2, self._ff_block, attended)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        return self.dropout2(_attend(self.multihead_attn, x, mem, attn_mask, key_padding_mask, is_causal))

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        attended = self._residual(
            self.norm1, self._sa_block, tgt, tgt_mask, tgt_key_padding_mask, tgt_is_causal
        )
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        informed = self._residual(self.norm2, self._mha_block, attended, memory, *memory_masks)
        return self._residual(self.norm3, self._ff_block, informed)


def _is_causal(mask: Tensor | None, hint: bool | None) -> bool:
    """The hint, or else whether `mask` forbids exactly the future, so that attention can skip that half."""
    if hint is not None or mask is None:
        return bool(hint)
    if is_capturing():  # the graph must serve every mask
        return False
    if (
        mask.dim() != 2
        or mask.shape[0] != mask.shape[1]
        or mask.is_meta
        or mask.requires_grad
        or parts_of(mask)
    ):
        return False
    causal = Transformer.generate_square_subsequent_mask(len(mask), mask.device)
    return penlight.equal(mask, causal.to(mask.dtype))


def _detect_is_causal_mask(
    mask: Tensor | None, is_causal: bool | None = None, size: int | None = None
) -> bool:
    fits = is_causal is not None or mask is None or size in (None, mask.shape[-2])
    return fits and _is_causal(mask, is_causal)


def _get_seq_len(src: Tensor, batch_first: bool) -> int:
    return src.shape[1 if batch_first and src.dim() > 2 else 0]


def _get_clones(module: Module, N: int) -> ModuleList:
    from copy import deepcopy

    return ModuleList([deepcopy(module) for _ in range(N)])


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = _get_clones(layer, num_layers)
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, *args: Any, **masks: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **masks)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of an encoder layer in a row, then an optional norm. Padding is computed, not zeroed."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)
        self.enable_nested_tensor, self.use_nested_tensor, self.mask_check = (
            enable_nested_tensor,
            False,
            mask_check,
        )

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        causal = _is_causal(mask, is_causal)
        return self._run(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=causal)


class TransformerDecoder(_Stack):
    """Copies of a decoder layer in a row, then an optional norm."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._run(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=_is_causal(tgt_mask, tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder, and a decoder that attends to its output."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu,
        custom_encoder: Any = None,
        custom_decoder: Any = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        super().__init__()
        design = d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first
        for name, custom, stack, layer, depth in (
            ("encoder", custom_encoder, TransformerEncoder, TransformerEncoderLayer, num_encoder_layers),
            ("decoder", custom_decoder, TransformerDecoder, TransformerDecoderLayer, num_decoder_layers),
        ):
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            setattr(
                self,
                name,
                stack(layer(*design, bias, device, dtype), depth, norm) if custom is None else custom,
            )
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for matrix in (parameter for parameter in self.parameters() if parameter.dim() > 1):
            init.xavier_uniform_(matrix)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Device = None, dtype: DType = None) -> Tensor:
        """The mask that hides later positions: minus infinity above the diagonal, and zero elsewhere."""
        return penlight.full((sz, sz), -math.inf, device=device, dtype=dtype).triu(1)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        batch = 0 if self.batch_first else 1
        widths = {src.shape[-1], tgt.shape[-1]}
        if widths != {self.d_model} or (src.dim() == 3 and src.shape[batch] != tgt.shape[batch]):
            raise RuntimeError(
                f"Transformer: src {tuple(src.shape)} and tgt {tuple(tgt.shape)} must share a batch size "
                f"(dimension {batch}) and d_model={self.d_model} features"
            )
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )


_generate_square_subsequent_mask = Transformer.generate_square_subsequent_mask
