import itertools

import numpy as np

from tests.ops.samples.class_losses import nll_loss, weights
from tests.ops.samples.softmax import log_softmax
from tests.ops.table import call, data, entry, indices


def every_alignment(logs, labels, blank):
    total = 0.0
    for path in itertools.product(range(logs.shape[1]), repeat=len(logs)):
        if [label for label, _ in itertools.groupby(path) if label != blank] == list(labels):
            total += np.exp(sum(row[label] for row, label in zip(logs, path)))
    return -np.log(total) if total else np.inf


def ctc_loss(logs, targets, input_lengths, target_lengths, blank=0, reduction="mean", zero_infinity=False):
    batch = logs.reshape(len(logs), -1, logs.shape[-1]).swapaxes(0, 1)
    rows = targets if targets.ndim == 2 else np.split(targets, np.cumsum(target_lengths))
    samples = zip(batch, rows, input_lengths, target_lengths)
    losses = np.array([every_alignment(x[:steps], row[:count], blank) for x, row, steps, count in samples])
    losses = np.where(zero_infinity & np.isinf(losses), 0, losses)
    mean = (losses / np.maximum(target_lengths, 1)).mean()
    return {"none": losses.reshape(logs.shape[1:-1]), "sum": losses.sum(), "mean": mean}[reduction]


def logs(*shape):
    """The gradient is for the scores before a log_softmax, which tests/nn/test_extras.py checks."""
    return data(*shape, high=0, grad=False)


PADDED = np.array([[1, 2, 2], [2, 1, -1], [1, 1, 1]])
entry(
    "nn.functional.ctc_loss",
    ctc_loss,
    call(logs(5, 3, 3), PADDED, (5, 3, 2), (3, 2, 0)),
    call(logs(4, 3, 3), PADDED, (4, 0, 4), (3, 0, 3), reduction="none", zero_infinity=True),
    call(logs(4, 2, 3), np.array([0, 1, 0]), (4, 3), (2, 1), blank=2, reduction="sum"),
    call(logs(4, 3), np.array([1, 2]), (4,), (2,), reduction="none"),
    dtypes=("float64", "float32"),
    errors=[
        (RuntimeError, call(logs(4, 3, 3), PADDED, (5, 3, 2), (1, 1, 1))),
        (RuntimeError, call(logs(4, 3, 3), PADDED, (4, 4, 4), (1, 1, 4))),
        (RuntimeError, call(logs(4, 3, 3), PADDED, (4, 4, 4), (1, 3, 1))),
        (RuntimeError, call(logs(4, 3, 3), PADDED, (4, 4), (1, 1))),
        (RuntimeError, call(logs(4, 3, 3), PADDED[0], (4, 4, 4), (1, 1, 0))),
        (RuntimeError, call(logs(4, 3, 3), PADDED, (4, 4, 4), (1, 1, 1), blank=3)),
    ],
)


def linear_cross_entropy(input, linear_weight, target, linear_bias=0, **options):
    scores = np.tensordot(input, linear_weight, (-1, -1)) + linear_bias
    return nll_loss(log_softmax(scores, min(scores.ndim - 1, 1)), target, **options)


entry(
    "nn.functional.linear_cross_entropy",
    linear_cross_entropy,
    call(data(5, 3), data(4, 3), indices(5, high=4), weight=weights(4), ignore_index=1, label_smoothing=0.1),
    call(data(2, 3), data(4, 2, 3), indices(2, 2, high=4), linear_bias=data(4, 2), reduction="none"),
    call(data(3), data(4, 3), data(4, low=0, high=1)),
    tolerance=4,
    errors=[
        (RuntimeError, call(data(2, 2, 3), data(4, 3), indices(2, 2, high=4))),
        (RuntimeError, call(data(2, 3), data(4, 3), indices(2, high=4), linear_bias=data(1))),
    ],
)
