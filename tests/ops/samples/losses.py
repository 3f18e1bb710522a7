"""The regression, binary and margin losses."""

import numpy as np
from scipy import special

from tests.ops.samples.elementwise import INTEGERS, MISMATCH
from tests.ops.table import call, data, entry, indices, mask


def loss(name, terms, first, *more, errors=()):
    """`terms` gives the loss before its reduction. `first` is tried with each reduction."""

    def oracle(*args, reduction="mean", **options):
        losses = terms(*args, **options)
        count = options["weight"].sum() if name in ("mse_loss", "l1_loss") and options else losses.size
        totals = {"sum": 1, "mean": count, "batchmean": len(np.atleast_1d(losses))}
        return losses if reduction == "none" else losses.sum() / totals[reduction]

    each = [call(*first.args, **first.kwargs, reduction=reduction) for reduction in ("none", "sum")]
    unknown = (ValueError, call(*first.args, reduction="average"))
    entry(f"nn.functional.{name}", oracle, first, *each, *more, errors=[unknown, *errors])


def shares(*shape, grad=True):
    return data(*shape, low=0.05, high=0.95, grad=grad)


def signs(*shape):
    return np.where(mask(*shape), 1, -1)


def huber(x, y, delta=1.0, weight=1):
    return special.huber(delta, x - y) * weight


def poisson(x, counts, log_input=True, full=False):
    stirling = counts * np.log(counts) - counts + np.log(2 * np.pi * counts) / 2
    terms = np.exp(x) - counts * x if log_input else x - counts * np.log(x + 1e-8)
    return terms + np.where(full & (counts > 1), stirling, 0)


def gaussian(x, y, var, full=False):
    var = var[..., None] if np.shape(var) == x.shape[:-1] else var
    return (np.log(var) + (x - y) ** 2 / var + full * np.log(2 * np.pi)) / 2


PAIR, WEIGHTED = call(data(3, 7), data(3, 7)), call(data(5), data(5), weight=shares(5))
BAD_WEIGHT = (ValueError, call(data(3), data(3), weight=data(2)))
loss("mse_loss", lambda x, y, weight=1: (x - y) ** 2 * weight, PAIR, WEIGHTED, errors=[BAD_WEIGHT])
loss("l1_loss", lambda x, y, weight=1: abs(x - y) * weight, PAIR, WEIGHTED, errors=[BAD_WEIGHT])
loss(
    "huber_loss",
    huber,
    PAIR,
    call(data(9), data(9), delta=0.5, weight=shares(9)),
    errors=[BAD_WEIGHT, (RuntimeError, call(data(3), data(3), delta=0))],
)
loss(
    "smooth_l1_loss",
    lambda x, y, beta=1.0: huber(x, y, beta) / beta if beta else abs(x - y),
    PAIR,
    *[call(data(9), data(9), beta=beta) for beta in (0.0, 2.0)],
    errors=[(RuntimeError, call(data(3), data(3), beta=-1))],
)
loss(
    "kl_div",
    lambda x, y, log_target=False: special.rel_entr(np.exp(y) if log_target else y, np.exp(x)),
    call(data(3, 4), shares(3, 4)),
    call(data(3, 4), data(3, 4), reduction="batchmean", log_target=True),
    errors=[MISMATCH, (RuntimeError, call(data(3), INTEGERS))],
)
loss(
    "poisson_nll_loss",
    poisson,
    call(data(3, 4), data(3, 4, low=0.1, high=4)),
    call(shares(9), data(9, low=0.1, high=4), log_input=False, full=True),
    errors=[MISMATCH],
)
loss(
    "gaussian_nll_loss",
    gaussian,
    call(data(3, 4), data(3, 4), shares(3, 4)),
    call(data(3, 4), data(3, 4), shares(3), full=True),
    call(data(3, 4), data(4), shares(3, 1)),
    call(data(3, 4), data(3, 4), 0.5),
    errors=[(ValueError, call(data(3), data(3), data(3))), (ValueError, call(data(3), data(3), shares(2)))],
)


def cross_entropy(p, y, weight=1, pos_weight=1):
    return -weight * (pos_weight * y * np.log(p) + (1 - y) * np.log(1 - p))


OTHER_SHAPE = (ValueError, call(shares(3), shares(1)))
loss(
    "binary_cross_entropy",
    cross_entropy,
    call(shares(3, 7), shares(3, 7)),
    call(shares(3, 4), shares(3, 4), shares(4, grad=False)),
    errors=[
        OTHER_SHAPE,
        (RuntimeError, call(data(3), shares(3))),
        (RuntimeError, call(shares(3), data(3))),
        (RuntimeError, call(shares(3), shares(3), shares(2, 3))),
    ],
)
loss(
    "binary_cross_entropy_with_logits",
    lambda x, *rest, **options: cross_entropy(special.expit(x), *rest, **options),
    call(data(3, 7), shares(3, 7)),
    call(data(3, 4), shares(3, 4), shares(3, 1), pos_weight=shares(4)),
    errors=[OTHER_SHAPE, (RuntimeError, call(data(3), shares(3), pos_weight=shares(2)))],
)
loss(
    "multilabel_soft_margin_loss",
    lambda x, *rest: cross_entropy(special.expit(x), *rest).mean(-1),
    call(data(3, 4), shares(3, 4)),
    call(data(4), shares(4), shares(4)),
    errors=[MISMATCH],
)
loss("soft_margin_loss", lambda x, y: np.log1p(np.exp(-x * y)), PAIR, errors=[MISMATCH])


def cosine_embedding(a, b, y, margin=0):
    cosine = (a * b).sum(-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)
    return np.where(y == 1, 1 - cosine, np.maximum(cosine - margin, 0))


def triplet(anchor, positive, negative, margin=1.0, p=2, swap=False, distance_function=None):
    distance = distance_function or (lambda a, b: np.linalg.norm(a - b + 1e-6, p, axis=-1))
    far = min if swap else lambda first, _: first
    nearest = np.vectorize(far)(distance(anchor, negative), distance(positive, negative))
    return np.maximum(distance(anchor, positive) - nearest + margin, 0)


def multi_margin(x, y, p=1, margin=1.0, weight=None):
    losses = [
        sum(max(margin - row[target] + score, 0) ** p for score in np.delete(row, target))
        * (1 if weight is None else weight[target])
        for row, target in zip(np.atleast_2d(x), y.flat)
    ]
    return np.reshape(losses, y.shape) / x.shape[-1]


def multilabel_margin(x, y):
    if x.ndim == 2:
        return np.array(list(map(multilabel_margin, x, y)))
    targets = y[: [*y, -1].index(-1)]
    return np.maximum(1 - x[targets, None] + np.delete(x, targets), 0).sum() / len(x)


loss(
    "margin_ranking_loss",
    lambda a, b, y, margin=0: np.maximum(margin - y * (a - b), 0),
    call(data(9), data(9), signs(9), 0.3),
    errors=[(RuntimeError, call(data(3), data(1, 3), signs(3)))],
)
loss(
    "hinge_embedding_loss",
    lambda x, y, margin=1: np.where(y == 1, x, np.maximum(margin - x, 0)),
    call(data(3, 4), signs(3, 4), 0.3),
    errors=[MISMATCH],
)
loss(
    "cosine_embedding_loss",
    cosine_embedding,
    call(data(9, 3), data(9, 3), signs(9), -0.2),
    call(data(3), data(3), np.array(1)),
    errors=[(RuntimeError, call(data(3, 2), data(3, 2), signs(3, 1)))],
)
TRIPLET = (data(5, 3), data(5, 3), data(5, 3))
BAD_TRIPLETS = [(ValueError, call(*TRIPLET, margin=0)), (RuntimeError, call(*TRIPLET[:2], data(3)))]
loss("triplet_margin_loss", triplet, call(*TRIPLET), call(*TRIPLET, 2.0, 3, swap=True), errors=BAD_TRIPLETS)
loss(
    "triplet_margin_with_distance_loss",
    triplet,
    call(*TRIPLET),
    call(*TRIPLET, distance_function=lambda a, b: ((a - b) ** 2).sum(-1), margin=3.0, swap=True),
    errors=BAD_TRIPLETS,
)
loss(
    "multi_margin_loss",
    multi_margin,
    call(data(5, 4), indices(5, high=4)),
    call(data(5, 4), indices(5, high=4), 2, 0.5, shares(4, grad=False)),
    call(data(4), indices(high=4), reduction="none"),
    errors=[
        (RuntimeError, call(data(2, 3), np.array([0, 3]))),
        (RuntimeError, call(data(2, 3), INTEGERS)),
        (ValueError, call(data(3, 3), INTEGERS, 3)),
    ],
)
loss(
    "multilabel_margin_loss",
    multilabel_margin,
    call(data(3, 4), np.array([[3, 0, -1, 1], [-1, 0, 0, 0], [2, 2, 1, -1]])),
    call(data(3), np.array([1, -1, 0]), reduction="none"),
    errors=[(RuntimeError, call(data(2), np.array([0, 2]))), (RuntimeError, call(data(4), INTEGERS))],
)
