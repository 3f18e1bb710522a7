from functools import partial

import numpy as np
from scipy.special import expit

from tests.ops.table import call, data, entry

GATES = {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}
INPUT, HIDDEN = 3, 5


def cell(kind, x, hx, w_ih, w_hh, b_ih=0.0, b_hh=0.0):
    given, carried = x @ w_ih.T + b_ih, (hx[0] if kind == "lstm" else hx) @ w_hh.T + b_hh
    if kind == "lstm":
        i, f, g, o = np.split(given + carried, 4, axis=-1)
        c = expit(f) * hx[1] + expit(i) * np.tanh(g)
        return [expit(o) * np.tanh(c), c]
    if kind == "gru":
        (xr, xz, xn), (hr, hz, hn) = np.split(given, 3, axis=-1), np.split(carried, 3, axis=-1)
        z = expit(xz + hz)
        return (1 - z) * np.tanh(xn + expit(xr + hr) * hn) + z * hx
    return np.tanh(given + carried) if kind == "rnn_tanh" else np.maximum(given + carried, 0)


def one_sequence(kind, steps, states, params, directions):
    """Runs every layer over one sequence, and leaves its final states in `states`."""
    sweeps = len(states[0])
    each = len(params) // sweeps
    for layer in range(0, sweeps, directions):
        outputs = []
        for at, order in zip(range(layer, layer + directions), (1, -1)):
            own, hidden = params[at * each : (at + 1) * each], []
            for x in steps[::order]:
                if kind == "lstm":
                    h, states[1][at] = cell(kind, x, [state[at] for state in states], *own[: each // 2 * 2])
                    states[0][at] = own[-1] @ h if each % 2 else h
                else:
                    states[0][at] = cell(kind, x, states[0][at], *own)
                hidden.append(states[0][at].copy())
            outputs.append(hidden[::order])
        steps = np.concatenate(outputs, axis=1)
    return steps


def layers(kind, input, *args):
    if isinstance(args[2], list):
        batch_sizes, hx, params, *_, bidirectional = args
        starts = np.cumsum(batch_sizes) - batch_sizes
        places = [starts[batch_sizes > at] + at for at in range(batch_sizes[0])]
    else:
        hx, params, *_, bidirectional, batch_first = args
        places = [
            at if batch_first else (slice(None), at) for at in range(input.shape[0 if batch_first else 1])
        ]
    states = [state.copy() for state in (hx if kind == "lstm" else [hx])]
    output = np.zeros((*input.shape[:-1], (1 + bidirectional) * states[0].shape[-1]))
    for at, place in enumerate(places):
        output[place] = one_sequence(
            kind, input[place], [state[:, at] for state in states], params, 1 + bidirectional
        )
    return output, *states


def weight(*shape):
    return data(*shape, low=-0.6, high=0.6)


def state(kind, *batch, width=HIDDEN):
    return [data(*batch, width), data(*batch, HIDDEN)] if kind == "lstm" else data(*batch, width)


def weights(kind, depth=INPUT, bias=True, width=HIDDEN):
    gates = GATES[kind] * HIDDEN
    matrices = [weight(gates, depth), weight(gates, width)]
    return matrices + [weight(gates)] * (2 * bias) + [weight(width, HIDDEN)] * (width != HIDDEN)


def stack(kind, batch, count=1, directions=1, bias=True, width=HIDDEN):
    """The arguments from `hx` to `bidirectional`."""
    depths = [INPUT] * directions + [directions * width] * (directions * (count - 1))
    params = [each for depth in depths for each in weights(kind, depth, bias, width)]
    return state(kind, len(depths), batch, width=width), params, bias, count, 0.5, False, directions == 2


for kind in GATES:
    entry(
        kind,
        partial(layers, kind),
        call(data(4, 2, INPUT), *stack(kind, 2), False),
        call(data(1, 2, INPUT), *stack(kind, 1, count=2, bias=False), True),
        call(
            data(8, INPUT),
            np.array([3, 3, 2]),
            *stack(kind, 3, directions=2, width=2 if kind == "lstm" else HIDDEN),
        ),
        errors=[
            (RuntimeError, call(data(4, 2, INPUT + 1), *stack(kind, 2), False)),
            (RuntimeError, call(data(4, 2, INPUT), *stack(kind, 3), False)),
            (RuntimeError, call(data(4, INPUT), np.array([3, 2]), *stack(kind, 3))),
            (TypeError, call(data(4, 2, INPUT), *stack(kind, 2))),
        ],
        meta=False,  # the harness would move batch_sizes there too; tests/nn has the layers on meta
    )
    entry(
        f"{kind}_cell",
        partial(cell, kind),
        call(data(2, INPUT), state(kind, 2), *weights(kind)),
        call(data(7, INPUT), state(kind, 7), *weights(kind, bias=False)),
        call(data(1, INPUT), state(kind, 1), *weights(kind)[:3]),
        errors=[(RuntimeError, call(data(2, INPUT), state(kind, 1), *weights(kind)))],
    )
