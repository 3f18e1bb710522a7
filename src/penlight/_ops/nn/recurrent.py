"""Recurrent layers and cells.

A `mode` is a key of GATE_COUNTS. `states` holds the hidden state, and in an LSTM then the cell state.
`weights` holds, for each direction of each layer in turn: the input's weight, the hidden state's weight,
their two biases if any, and the projection if the hidden state is narrower than the cell state.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.definitions import composite
from penlight._dispatch.registry import OPS
from penlight._dispatch.rules import listed, require_kind, widened
from penlight._ops.nn.low_bit import _low_bit_linear
from penlight._ops.shape.joins import cat, stack

GATE_COUNTS = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}


def _step(mode: str, given: Tensor, carried: Tensor, states: Sequence[Tensor]) -> list[Tensor]:
    """The next states, from the input's and the hidden state's shares of the gates."""
    sizes = [states[-1].shape[1]] * GATE_COUNTS[mode]
    if mode == "LSTM":
        admit, keep, candidate, show = (given + carried).split(sizes, 1)
        cell = keep.sigmoid() * states[1] + admit.sigmoid() * candidate.tanh()
        return [show.sigmoid() * cell.tanh(), cell]
    if mode == "GRU":
        reset, update, shares = zip(given.split(sizes, 1), carried.split(sizes, 1))
        fresh = (shares[0] + (reset[0] + reset[1]).sigmoid() * shares[1]).tanh()
        return [fresh + (update[0] + update[1]).sigmoid() * (states[0] - fresh)]
    return [(given + carried).tanh() if mode == "RNN_TANH" else (given + carried).relu()]


def _affine(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return rows @ weight.t() if bias is None else bias.addmm(rows, weight.t())


def _sweep(
    mode: str,
    given: Tensor,
    counts: Ints,
    states: Sequence[Tensor],
    carry: Callable[[Tensor], Tensor],
    reverse: bool,
    projection: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """One direction of one layer: its output, and then each final state.

    `given` is the input's share of the gates: `counts[0]` rows of step 0, then those of step 1, and so on.
    `carry` gives a hidden state's share.
    """
    order = -1 if reverse else 1
    outputs = []
    for rows in given.split(counts)[::order]:
        count = rows.shape[0]
        live = states if count == counts[0] else [state[:count] for state in states]
        fresh = _step(mode, rows, carry(live[0]), live)
        if projection is not None:
            fresh[0] = fresh[0] @ projection.t()
        outputs.append(fresh[0])
        states = fresh if live is states else [cat([new, old[count:]]) for new, old in zip(fresh, states)]
    return cat(outputs[::order]), *states


@composite()
def _low_bit_sweep(
    given: Tensor,
    states: Sequence[Tensor],
    codes: Tensor,
    scales: Tensor,
    bias: Tensor | None,
    counts: Ints,
    mode: str,
    reverse: bool,
) -> tuple[Tensor, ...]:
    """`_sweep` with hidden weights of 8 bits."""

    def carry(hidden: Tensor) -> Tensor:
        return _low_bit_linear(hidden, codes, scales, bias, given.shape[1], 8)

    return _sweep(mode, given, counts, states, carry, reverse)


def _row_counts(mode: str, input: Tensor, batch_sizes: Ints | None) -> Ints:
    shape = tuple(input.shape)
    if len(shape) != (3 if batch_sizes is None else 2):
        needed = "(steps, batch, size)" if batch_sizes is None else "(rows, size)"
        raise RuntimeError(f"{mode}: the input has shape {shape}, but must be {needed}")
    counts = [shape[1]] * shape[0] if batch_sizes is None else batch_sizes
    if not counts:
        raise RuntimeError(f"{mode}: the sequences have no steps, but need at least one")
    rises = any(first < second for first, second in pairwise(counts))
    if batch_sizes is not None and (rises or counts[-1] < 0 or sum(counts) != shape[0]):
        raise RuntimeError(
            f"{mode}: batch_sizes is {list(counts)}, but must add up to {shape[0]} rows and never rise"
        )
    return counts


def _check_operands(
    mode: str,
    input: Tensor,
    batch: int,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    directions: int,
) -> int:
    """Checks everything against the first weights, and gives the number of weights in each sweep."""
    if (
        len(states) != 1 + (mode == "LSTM")
        or len(weights) < 2
        or weights[0].ndim != 2
        or weights[1].ndim != 2
    ):
        raise RuntimeError(
            f"{mode}: needs {1 + (mode == 'LSTM')} states, and weights that begin with two matrices"
        )
    require_kind(mode, input.dtype, "float complex")
    for operand in (*states, *weights):
        if (operand.dtype, operand.device) != (input.dtype, input.device):
            raise RuntimeError(
                f"{mode}: the input is {input.dtype} on {input.device}, but a state or weight is "
                f"{operand.dtype} on {operand.device}; convert one with .to()"
            )
    if input.shape[-1] != weights[0].shape[1]:
        raise RuntimeError(
            f"{mode}: the input has {input.shape[-1]} features, but the weights take {weights[0].shape[1]}"
        )

    width = weights[1].shape[1]
    size = weights[1].shape[0] // 4 if mode == "LSTM" else width
    gates = GATE_COUNTS[mode] * size
    others = [(gates, width), *[(gates,)] * (2 * has_biases), *[(width, size)] * (width != size)]
    sweeps = max(len(weights) // (directions * (1 + len(others))), 1) * directions
    depths = [input.shape[-1]] * directions + [directions * width] * (sweeps - directions)
    found = [tuple(weight.shape) for weight in weights]
    if found != (needed := [shape for depth in depths for shape in ((gates, depth), *others)]):
        raise RuntimeError(f"{mode}: the weights have shapes {found}, but must have {needed}")
    for name, state, last in zip(("hidden", "cell"), states, (width, size)):
        shape = (batch, last) if sweeps == 1 and states[0].ndim == 2 else (sweeps, batch, last)
        if state.shape != shape:
            raise RuntimeError(
                f"{mode}: the {name} state has shape {tuple(state.shape)}, but must have {shape}"
            )
    return 1 + len(others)


def _autocast_policy(kind: str, *args: Any) -> str:
    mode = args[_recurrent.parameters.index("mode")]
    return "lower" if kind == "cuda" or mode.startswith("RNN") else "state"


@composite(autocast=_autocast_policy)
def _recurrent(
    input: Tensor,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    batch_sizes: Ints | None,
    mode: str,
    has_biases: bool,
    bidirectional: bool,
) -> tuple[Tensor, ...]:
    """A stack of layers: its output, and then each final state.

    `input` is (steps, batch, size), or with `batch_sizes` the rows of a packed batch. A state is
    (layers * directions, batch, size); that of a single sweep may lack the first dimension.
    """
    counts, directions = _row_counts(mode, input, batch_sizes), 1 + bidirectional
    each = _check_operands(mode, input, counts[0], states, weights, has_biases, directions)
    if input.dtype in HALVES:
        wide = widened(input), [*map(widened, states)], [*map(widened, weights)]
        results = _recurrent(*wide, batch_sizes, mode, has_biases, bidirectional)
        return tuple(result.to(input.dtype) for result in results)

    firsts = list(zip(*([state] if state.ndim == 2 else state.unbind() for state in states)))
    rows, lasts = input.flatten(0, -2), []
    for layer in range(0, len(firsts), directions):
        outputs = []
        for at in range(layer, layer + directions):
            own = weights[at * each : (at + 1) * each]
            input_bias, hidden_bias = own[2:4] if has_biases else (None, None)
            given, carry = (
                _affine(rows, own[0], input_bias),
                partial(_affine, weight=own[1], bias=hidden_bias),
            )
            output, *last = _sweep(
                mode, given, counts, firsts[at], carry, at > layer, own[-1] if each % 2 else None
            )
            outputs.append(output)
            lasts.append(last)
        rows = cat(outputs, 1)
    finals = (stack(pieces).view(state.shape) for pieces, state in zip(zip(*lasts), states))
    return rows.view(*input.shape[:-1], rows.shape[1]), *finals


def run_layers(
    mode: str,
    input: Tensor,
    batch_sizes: Tensor | None,
    states: Sequence[Tensor],
    weights: Sequence[Tensor],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool = False,
) -> tuple[Tensor, ...]:
    """The output and the final states of a stack of layers, with dropout between them."""
    directions = 2 if bidirectional else 1
    for state in states:
        if state.ndim != 3 or state.shape[0] != num_layers * directions:
            raise RuntimeError(
                f"{mode}: a state has shape {tuple(state.shape)}, but must be "
                f"({num_layers * directions}, batch, size), with an entry for each layer and direction"
            )
    transposes = batch_first and batch_sizes is None
    output = input.transpose(0, 1) if transposes else input
    options = None if batch_sizes is None else listed(batch_sizes), mode, has_biases, directions == 2
    if not (train and dropout and num_layers > 1):
        results = _recurrent(output, states, weights, *options)
        return (results[0].transpose(0, 1), *results[1:]) if transposes else results

    each, rest = divmod(len(weights), num_layers)
    if rest:
        raise RuntimeError(f"{mode}: {len(weights)} weights cannot be shared out among {num_layers} layers")
    lasts = []
    for layer, own in enumerate(zip(*(state.split(directions) for state in states))):
        source = OPS["dropout"](output, dropout, True) if layer else output
        output, *last = _recurrent(source, own, weights[layer * each : (layer + 1) * each], *options)
        lasts.append(last)
    return output.transpose(0, 1) if transposes else output, *map(cat, zip(*lasts))


def run_cell(
    mode: str,
    input: Tensor,
    states: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None,
    b_hh: Tensor | None,
) -> tuple[Tensor, ...]:
    """The states after one step. The input and the states are (batch, size)."""
    for operand in (input, *states):
        if operand.ndim != 2:
            raise RuntimeError(
                f"{mode}: a cell takes matrices (batch, size), but got shape {tuple(operand.shape)}"
            )
    weights = [w_ih, w_hh]
    if b_ih is not None or b_hh is not None:
        weights += [w_ih.new_zeros(w_ih.shape[:1]) if bias is None else bias for bias in (b_ih, b_hh)]
    return _recurrent(input, states, weights, input.shape[:1], mode, len(weights) == 4, False)[1:]


_OPTIONS = ("hx", "params", "has_biases", "num_layers", "dropout", "train", "bidirectional")


def _run_overloaded(mode: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, ...]:
    packed = "batch_sizes" in kwargs or (len(args) > 3 and isinstance(args[3], (list, tuple)))
    names = ("data", "batch_sizes", *_OPTIONS) if packed else ("input", *_OPTIONS, "batch_first")
    if len(args) > len(names) or kwargs.keys() != set(names[len(args) :]):
        raise TypeError(f"{mode.lower()}() takes exactly these arguments: {', '.join(names)}")
    input, *rest = *args, *(kwargs[name] for name in names[len(args) :])
    batch_sizes, hx, *options = rest if packed else (None, *rest)
    states = hx if mode == "LSTM" else [hx]
    if not isinstance(states, (list, tuple)) or not all(
        isinstance(each, Tensor) for each in (input, *states)
    ):
        raise TypeError(
            f"{mode.lower()}(): the input must be a tensor, and hx {'two' if mode == 'LSTM' else 'one'}"
        )
    return run_layers(mode, input, batch_sizes, states, *options)


@composite("torch", autocast="cpu:lower cuda:parts")
def lstm(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """What nn.LSTM computes: the output, the final hidden state and the final cell state.

    It takes `(input, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)`, or
    for a packed batch `(data, batch_sizes, hx, ...)` without `batch_first`.
    """
    return _run_overloaded("LSTM", args, kwargs)


@composite("torch", autocast="parts")
def gru(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """What nn.GRU computes: the output and the final state. It takes what `lstm` does."""
    return _run_overloaded("GRU", args, kwargs)


@composite("torch", autocast="parts")
def rnn_tanh(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """What nn.RNN computes with tanh: the output and the final state. It takes what `lstm` does."""
    return _run_overloaded("RNN_TANH", args, kwargs)


@composite("torch", autocast="parts")
def rnn_relu(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """What nn.RNN computes with relu: the output and the final state. It takes what `lstm` does."""
    return _run_overloaded("RNN_RELU", args, kwargs)


@composite("torch", autocast="cpu:parts cuda:lower")
def lstm_cell(
    input: Tensor,
    hx: Sequence[Tensor],
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """What nn.LSTMCell computes: the next hidden and cell states."""
    return run_cell("LSTM", input, hx, w_ih, w_hh, b_ih, b_hh)


@composite("torch", autocast="cpu:parts cuda:lower")
def gru_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """What nn.GRUCell computes: the next state."""
    return run_cell("GRU", input, [hx], w_ih, w_hh, b_ih, b_hh)[0]


@composite("torch", autocast="cpu:parts cuda:lower")
def rnn_tanh_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """What nn.RNNCell computes with tanh: the next state."""
    return run_cell("RNN_TANH", input, [hx], w_ih, w_hh, b_ih, b_hh)[0]


@composite("torch", autocast="cpu:parts cuda:lower")
def rnn_relu_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """What nn.RNNCell computes with relu: the next state."""
    return run_cell("RNN_RELU", input, [hx], w_ih, w_hh, b_ih, b_hh)[0]
