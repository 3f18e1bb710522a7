"""Packed sequences during an export. These stand in for the functions that read lengths into Python."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight.nn.utils.rnn import PackedSequence
from penlight.onnx._rules.recurrent import _recurrent_to_lengths


def _packed(padded: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
    """The rows and the batch sizes, from falling lengths."""
    present = penlight.arange(lengths.max()).unsqueeze(1) < lengths
    batch_sizes = present.sum(1)
    batch_sizes._batch = lengths.shape[0]  # type: ignore[attr-defined]  # its first element, but as a size
    return padded[: present.shape[0]][present], batch_sizes


def _padded(data: Tensor, batch_sizes: Tensor, steps: int | None, value: float) -> tuple[Tensor, Tensor]:
    """The batch in the order of falling lengths, and those."""
    batch: Any = getattr(batch_sizes, "_batch", batch_sizes[0])
    present = penlight.arange(batch) < batch_sizes.unsqueeze(1)
    if steps is not None:
        present = penlight.arange(steps).unsqueeze(1) < present.sum(0)
    rows = (present.flatten().cumsum(0) - 1).view(present.shape)
    is_filled = present[(..., *[None] * (data.ndim - 1))].to(data.device)
    return data[rows].where(is_filled, value).to(data.dtype), present.sum(0)


def pack(padded: Tensor, lengths: Tensor, enforce_sorted: bool) -> PackedSequence:
    steps = padded.shape[0]
    if lengths.min() < 1 or lengths.max() > steps or (enforce_sorted and (lengths[1:] > lengths[:-1]).any()):
        raise RuntimeError(
            f"pack_padded_sequence: the lengths must be from 1 to {steps}, and sorted if that is enforced"
        )
    if enforce_sorted:
        return PackedSequence(*_packed(padded, lengths))
    lengths, order = lengths.sort(descending=True, stable=True)
    order = order.to(padded.device)
    return PackedSequence(*_packed(padded.index_select(1, order), lengths), order)


def unpack(
    sequence: PackedSequence, batch_first: bool, value: float, steps: int | None
) -> tuple[Tensor, Tensor]:
    data, batch_sizes, _, inverse = sequence
    if steps is not None and steps < batch_sizes.shape[0]:
        raise ValueError(f"pad_packed_sequence: a sequence is longer than the total_length {steps}")
    padded, lengths = _padded(data, batch_sizes, steps, value)
    if inverse is not None:
        padded, lengths = padded.index_select(1, inverse), lengths.index_select(0, inverse.cpu())
    return padded.transpose(0, 1).contiguous() if batch_first else padded, lengths


def run_layer(layer: Any, input: PackedSequence, states: Sequence[Tensor] | None) -> tuple[Any, ...]:
    """A recurrent module's output, and then each final state."""
    data, batch_sizes, order, inverse = input
    padded, lengths = _padded(data, batch_sizes, None, 0)
    if states is None:
        shape = layer.num_layers * (1 + layer.bidirectional), padded.shape[1], layer.hidden_size
        states = [padded.new_zeros(shape)] * (1 + (layer.mode == "LSTM"))
    else:
        states = layer.permute_hidden(states, order)
    weights = [getattr(layer, name) for name in layer._flat_weights_names]
    output, *last = _recurrent_to_lengths(
        padded, states, weights, lengths, layer.mode, layer.bias, layer.bidirectional
    )
    rows = output[penlight.arange(padded.shape[0]).unsqueeze(1) < lengths]
    return PackedSequence(rows, batch_sizes, order, inverse), *layer.permute_hidden(last, inverse)
