"""Recurrent layers and cells, as ONNX's RNN, LSTM and GRU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import penlight
from penlight import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite
from penlight._graph import shapes
from penlight._ops.nn.recurrent import _recurrent
from penlight.onnx._graph import Graph, Value
from penlight.onnx._rules.table import rule

# ONNX's order of the gates, by their places in the weights.
_GATES = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2), "RNN_TANH": (0,), "RNN_RELU": (0,)}


def _layer(
    g: Graph,
    mode: str,
    input: Value,
    states: list[Value],
    sweeps: list[Sequence[Value]],
    lengths: Value | None,
) -> list[Value]:
    """`sweeps` has the weights of each direction. A runtime rearranges them once, as it loads."""
    size, directions = states[0].shape[-1], len(sweeps)

    def stacked(*places: int) -> Value:
        def gates(weights: Sequence[Value]) -> list[Value]:
            return [
                g.slice(weights[at], 0, gate * size, (gate + 1) * size, 1, size)
                for at in places
                for gate in _GATES[mode]
            ]

        return g.concat([g.unsqueeze(g.concat(gates(weights), 0), 0) for weights in sweeps], 0)

    options: dict[str, Any] = {
        "hidden_size": size,
        "direction": "bidirectional" if directions == 2 else "forward",
    }
    if mode == "GRU":
        options["linear_before_reset"] = 1
    elif mode != "LSTM":
        options["activations"] = [mode.removeprefix("RNN_").title()] * directions
    biases = stacked(2, 3) if len(sweeps[0]) == 4 else None
    op = mode.partition("_")[0]
    output, *finals = g.outputs(
        1 + len(states), op, input, stacked(0), stacked(1), biases, lengths, *states, **options
    )
    if directions == 1:
        return [g.squeeze(output, 1), *finals]
    return [g.reshape(g.transpose(output, (0, 2, 1, 3)), (*input.shape[:2], 2 * size)), *finals]


@rule("_recurrent", declines=True)
def _layers(
    g: Graph,
    input: Value,
    states: Sequence[Value],
    weights: Sequence[Value],
    batch_sizes: Ints | None,
    mode: str,
    has_biases: bool,
    bidirectional: bool,
    lengths: Value | None = None,
) -> Any:
    """Projections, which ONNX lacks, are unrolled."""
    is_cell, directions, each = states[0].ndim == 2, 1 + bidirectional, 2 + 2 * has_biases
    if states[0].shape[-1] != states[-1].shape[-1] or (batch_sizes is not None and len(batch_sizes) > 1):
        return NotImplemented
    output = input if batch_sizes is None else g.unsqueeze(input, 0)
    states = [g.unsqueeze(state, 0) if is_cell else state for state in states]
    sweeps, finals = [weights[at : at + each] for at in range(0, len(weights), each)], []
    for at in range(0, len(sweeps), directions):
        own = [
            state if len(sweeps) == directions else g.slice(state, 0, at, at + directions, 1, directions)
            for state in states
        ]
        output, *last = _layer(g, mode, output, own, sweeps[at : at + directions], lengths)
        finals.append(last)
    joined = [g.concat(parts, 0) for parts in zip(*finals)]
    return [
        output if batch_sizes is None else g.squeeze(output, 0),
        *(g.squeeze(state, 0) if is_cell else state for state in joined),
    ]


@composite()
def _recurrent_to_lengths(
    input: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    lengths: Tensor,
    mode: str,
    has_biases: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """`_recurrent` over a padded batch whose `lengths` fall, which is how ONNX takes a packed one."""
    present = penlight.arange(len(input)).unsqueeze(1) < lengths
    rows, *finals = _recurrent(
        input[present], states, weights, present.sum(1).tolist(), mode, has_biases, bidirectional
    )
    return rows.new_zeros(*present.shape, rows.shape[1]).index_put((present,), rows), *finals


shapes.rule("_recurrent_to_lengths")(shapes.rule_for(_recurrent))  # type: ignore[type-var]


@rule("_recurrent_to_lengths")
def _(
    g: Graph, input: Value, states: Sequence[Value], weights: Sequence[Value], lengths: Value, *options: Any
) -> Any:
    mode, has_biases, bidirectional = options
    return _layers(
        g, input, states, weights, None, mode, has_biases, bidirectional, g.cast(lengths, penlight.int32)
    )
