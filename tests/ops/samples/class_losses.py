import numpy as np

from tests.ops.samples.softmax import log_softmax
from tests.ops.table import call, data, entry, indices


def weights(classes):
    return data(classes, low=0.5, grad=False)


def nll_loss(logs, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0.0):
    logs = np.moveaxis(logs, min(logs.ndim - 1, 1), -1)
    classes = logs.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        shares, counted = np.moveaxis(target, min(target.ndim - 1, 1), -1), True
        total = logs.size / classes
    else:
        shares, counted = target[..., None] == np.arange(classes), target != ignore_index
        total = ((shares @ weight) * counted).sum()
    losses = -(logs * (shares * (1 - label_smoothing) + label_smoothing / classes)) @ weight * counted
    return {"none": losses, "sum": losses.sum(), "mean": losses.sum() / total}[reduction]


INDICES = (
    call(data(19, 5), indices(19, high=5)),
    call(data(3, 70), indices(3, high=70), reduction="sum"),
    call(data(9, 4), indices(9, high=4), weights(4), ignore_index=1),
    call(data(9, 4), indices(9, low=-1, high=4), weights(4), ignore_index=-1, reduction="none"),
    call(data(2, 3, 4, 2), indices(2, 4, 2, high=3), reduction="none"),
    call(data(5), indices(high=5)),
    call(data(0, 3), indices(0, high=3), reduction="sum"),
)
ERRORS = [
    (IndexError, call(data(2, 3), np.array([0, 3]))),
    (IndexError, call(data(2, 3), np.array([-1, 0]))),
    (ValueError, call(data(2, 3), indices(3, high=3))),
    (RuntimeError, call(data(2, 3, 4), indices(2, 5, high=3))),
    (RuntimeError, call(data(2, 3), data(2))),
    (RuntimeError, call(data(2, 3), indices(2, high=3), weights(2))),
    (ValueError, call(data(2, 3), indices(2, high=3), reduction="average")),
]

entry("nn.functional.nll_loss", nll_loss, *INDICES, errors=ERRORS)
entry(
    "nn.functional.cross_entropy",
    lambda x, *rest, **options: nll_loss(log_softmax(x, min(x.ndim - 1, 1)), *rest, **options),
    *INDICES,
    call(data(9, 4), indices(9, high=4), weights(4), ignore_index=1, label_smoothing=0.2),
    call(data(2, 3, 4), indices(2, 4, high=3), reduction="none", label_smoothing=1.0),
    call(data(4, 3), data(4, 3, low=0, high=1)),
    call(data(2, 3, 4), data(2, 3, 4, low=0, high=1), weights(3), label_smoothing=0.3),
    errors=[
        *ERRORS,
        (RuntimeError, call(data(2, 3), indices(2, high=3), label_smoothing=1.5)),
        (RuntimeError, call(data(2, 3), data(2, 3), ignore_index=0)),
    ],
)
