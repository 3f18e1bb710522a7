"""Versions of the layers' methods that cannot be translated as they are. They never run as Python."""

# mypy: ignore-errors
from __future__ import annotations

from typing import Any

from penlight import Tensor, nn
from penlight.jit._functional import PackedSequence, aten
from penlight.nn import functional as F
from penlight.nn.modules import batchnorm, conv, instancenorm, transformer
from penlight.nn.modules.utils import require_rank
from penlight.nn.utils import parametrizations, parametrize

REPLACED: dict[type, type] = {nn.utils.rnn.PackedSequence: PackedSequence}


def stands_for(*originals: type) -> Any:
    def enter(kind: type) -> type:
        REPLACED.update(dict.fromkeys(originals, kind))
        return kind

    return enter


@stands_for(nn.Sequential)
class _Sequential:
    def forward(self, input: Tensor):
        for layer in self:
            input = layer(input)
        return input


@stands_for(parametrize.ParametrizationList)
class _Parametrized:
    def forward(self) -> Tensor:
        if self.is_tensor:
            value = self[0](self.original)
        else:
            value = self[0](*[getattr(self, f"original{at}") for at in tuple(range(self.ntensors))])
        for step in tuple(self)[1:]:
            value = step(value)
        return value


@stands_for(parametrizations._WeightNorm)
class _WeightNorm:
    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return aten._weight_norm(weight_v, weight_g, self.dim)


@stands_for(conv._ConvTransposeNd)
class _Transposed:
    def _output_padding(
        self,
        input: Tensor,
        output_size: list[int] | None,
        stride: list[int],
        padding: list[int],
        kernel_size: list[int],
        num_spatial_dims: int,
        dilation: list[int] | None = None,
    ) -> list[int]:
        extra = list(self.output_padding)
        if output_size is not None:
            for at in range(-num_spatial_dims, 0):
                reach = (kernel_size[at] - 1) * (1 if dilation is None else dilation[at]) + 1
                extra[at] = output_size[at] - ((input.size(at) - 1) * stride[at] + reach - 2 * padding[at])
                if not 0 <= extra[at] < stride[at]:
                    raise ValueError(
                        f"an input of the shape {input.shape} cannot give the size {output_size}"
                    )
        return extra


@stands_for(batchnorm._BatchNorm)
class _BatchNorm:
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        momentum = float(self.momentum or 0)
        if self.training and not self.track_running_stats:
            return F.batch_norm(input, None, None, self.weight, self.bias, True, 0.0, self.eps)
        if self.num_batches_tracked is not None and self.training:
            self.num_batches_tracked.add_(1)
            if self.momentum is None:
                momentum = 1.0 / float(self.num_batches_tracked)
        is_own = self.running_mean is None or self.training
        return F.batch_norm(
            input, self.running_mean, self.running_var, self.weight, self.bias, is_own, momentum, self.eps
        )


@stands_for(instancenorm._InstanceNorm)
class _InstanceNorm:
    def forward(self, input: Tensor) -> Tensor:
        self._check_input_dim(input)
        batch = input if input.dim() == self._ranks[1] else input.unsqueeze(0)
        is_own, momentum = not self.track_running_stats or self.training, float(self.momentum or 0)
        output = F.instance_norm(
            batch, self.running_mean, self.running_var, self.weight, self.bias, is_own, momentum, self.eps
        )
        return output.view_as(input)


@stands_for(nn.EmbeddingBag)
class _EmbeddingBag:
    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        options = self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse
        bags = self.include_last_offset, self.padding_idx
        return F.embedding_bag(input, self.weight, offsets, *options, per_sample_weights, *bags)


@stands_for(nn.CTCLoss)
class _CTCLoss:
    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor
    ) -> Tensor:
        options = self.blank, self.reduction, self.zero_infinity
        return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, *options)


@stands_for(nn.RNNCellBase)
class _Cell:
    def _first_state(self, input: Tensor, state: Tensor | None) -> Tensor:
        require_rank(self, input, (1, 2))
        if state is None:
            return input.new_zeros([input.size(0) if input.dim() == 2 else 1, self.hidden_size])
        return state if input.dim() == 2 else state.unsqueeze(0)


@stands_for(nn.RNNCell, nn.GRUCell)
class _PlainCell:
    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        step = (
            aten.gru_cell if isinstance(self, nn.GRUCell) else getattr(aten, f"rnn_{self.nonlinearity}_cell")
        )
        state = self._first_state(input, hx)
        state = step(
            aten.atleast_2d(input), state, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return state if input.dim() == 2 else state.squeeze(0)


@stands_for(nn.LSTMCell)
class _LSTMCell:
    def forward(self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        states = [self._first_state(input, None if hx is None else hx[at]) for at in (0, 1)]
        hidden, cell = aten.lstm_cell(
            aten.atleast_2d(input), states, self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh
        )
        return (hidden, cell) if input.dim() == 2 else (hidden.squeeze(0), cell.squeeze(0))


def _reordered(state: Tensor, order: Tensor | None) -> Tensor:
    return state if order is None else state.index_select(1, order)


@stands_for(nn.RNNBase)
class _Recurrent:
    def flatten_parameters(self) -> None:
        pass

    def _first_state(self, input: Tensor, batch: int, width: int, state: Tensor | None) -> Tensor:
        if state is None:
            return input.new_zeros([len(self._all_weights), batch, width])
        return state if state.dim() == 3 else state.unsqueeze(1)

    def _stack(self, input: Tensor, sizes: Tensor | None, hidden: Tensor | None, cell: Tensor | None):
        """The output and the last states. With `sizes`, the input is a packed batch's data."""
        batch = input.size(0 if self.batch_first else 1) if sizes is None else int(sizes[0])
        state = self._first_state(input, batch, self.proj_size or self.hidden_size, hidden)
        if self.mode == "LSTM":
            state = [state, self._first_state(input, batch, self.hidden_size, cell)]
        weights = [getattr(self, name) for name in self._flat_weights_names]
        run, options = getattr(aten, self.mode.lower()), (self.bias, self.num_layers, self.dropout)
        if sizes is None:
            return run(input, state, weights, *options, self.training, self.bidirectional, self.batch_first)
        return run(input, sizes, state, weights, *options, self.training, self.bidirectional)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        require_rank(self, input, (2, 3))
        if input.dim() == 3:
            return self._stack(input, None, hx, None)
        output, hidden = self._stack(input.unsqueeze(0 if self.batch_first else 1), None, hx, None)
        return output.squeeze(0 if self.batch_first else 1), hidden.squeeze(1)

    def forward_packed(
        self, input: PackedSequence, hx: Tensor | None = None
    ) -> tuple[PackedSequence, Tensor]:
        data, sizes, order, back = input
        output, hidden = self._stack(data, sizes, None if hx is None else _reordered(hx, order), None)
        return PackedSequence(output, sizes, order, back), _reordered(hidden, back)


@stands_for(nn.LSTM)
class _LSTM:
    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        require_rank(self, input, (2, 3))
        batch = input if input.dim() == 3 else input.unsqueeze(0 if self.batch_first else 1)
        output, hidden, cell = self._stack(
            batch, None, None if hx is None else hx[0], None if hx is None else hx[1]
        )
        if input.dim() == 3:
            return output, (hidden, cell)
        return output.squeeze(0 if self.batch_first else 1), (hidden.squeeze(1), cell.squeeze(1))

    def forward_packed(
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        data, sizes, order, back = input
        first = None if hx is None else _reordered(hx[0], order)
        output, hidden, cell = self._stack(
            data, sizes, first, None if hx is None else _reordered(hx[1], order)
        )
        return PackedSequence(output, sizes, order, back), (_reordered(hidden, back), _reordered(cell, back))


@stands_for(nn.MultiheadAttention)
class _Attention:
    def _turned(self, x: Tensor) -> Tensor:
        return x.transpose(0, 1) if self.batch_first and x.dim() == 3 else x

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
        # fmt: off
        output, weights = F.multi_head_attention_forward(
            self._turned(query), self._turned(key), self._turned(value), self.embed_dim, self.num_heads,
            self.in_proj_weight, self.in_proj_bias, self.bias_k, self.bias_v, self.add_zero_attn,
            self.dropout, self.out_proj.weight, self.out_proj.bias, self.training, key_padding_mask,
            need_weights, attn_mask, not self._qkv_same_embed_dim, self.q_proj_weight, self.k_proj_weight,
            self.v_proj_weight, None, None, average_attn_weights, is_causal,
        )
        # fmt: on
        return self._turned(output), weights


@stands_for(transformer._Layer)
class _Layer:
    def _sa_block(
        self, x: Tensor, attn_mask: Tensor | None, key_padding_mask: Tensor | None, is_causal: bool = False
    ) -> Tensor:
        return self.dropout1(self.self_attn(x, x, x, key_padding_mask, False, attn_mask, True, is_causal)[0])


@stands_for(nn.TransformerEncoderLayer)
class _EncoderLayer:
    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = src + self._sa_block(
            self.norm1(src) if self.norm_first else src, src_mask, src_key_padding_mask, is_causal
        )
        if self.norm_first:
            return x + self._ff_block(self.norm2(x))
        x = self.norm1(x)
        return self.norm2(x + self._ff_block(x))


@stands_for(nn.TransformerDecoderLayer)
class _DecoderLayer:
    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Tensor:
        return self.dropout2(
            self.multihead_attn(x, mem, mem, key_padding_mask, False, attn_mask, True, is_causal)[0]
        )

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
        x = tgt
        for at, norm in enumerate((self.norm1, self.norm2, self.norm3)):
            y = norm(x) if self.norm_first else x
            if at == 0:
                y = self._sa_block(y, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
            elif at == 1:
                y = self._mha_block(y, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
            else:
                y = self._ff_block(y)
            x = x + y if self.norm_first else norm(x + y)
        return x


@stands_for(nn.TransformerEncoder)
class _Encoder:
    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        for layer in self.layers:
            src = layer(src, mask, src_key_padding_mask, is_causal is not None and is_causal)
        return src if self.norm is None else self.norm(src)


@stands_for(nn.TransformerDecoder)
class _Decoder:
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
        causal = tgt_is_causal is not None and tgt_is_causal
        for layer in self.layers:
            tgt = layer(
                tgt,
                memory,
                tgt_mask,
                memory_mask,
                tgt_key_padding_mask,
                memory_key_padding_mask,
                causal,
                memory_is_causal,
            )
        return tgt if self.norm is None else self.norm(tgt)


@stands_for(nn.Transformer)
class _Transformer:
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
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        return self.decoder(
            tgt,
            memory,
            tgt_mask,
            memory_mask,
            tgt_key_padding_mask,
            memory_key_padding_mask,
            tgt_is_causal,
            memory_is_causal,
        )
