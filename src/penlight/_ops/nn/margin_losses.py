"""The losses that ask one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite
from penlight._dispatch.rules import require_kind
from penlight._ops.nn.loss_reduction import chosen_reduction, reduce_loss
from penlight._ops.pointwise.comparison import _where
from penlight._ops.reductions.distances import pairwise_distance
from penlight._ops.shape.joins import cat

_MOST_PAIRS = 1 << 20  # of a target and a class, in one temporary
_LEAST_SQUARED_NORM = 1e-12  # added, so that a vector of zeros has a cosine of zero


def _check_ranks(name: str, *tensors: Tensor) -> None:
    if len({tensor.ndim for tensor in tensors}) > 1:
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in tensors)
        raise RuntimeError(f"{name} needs tensors with the same number of dimensions, but got {shapes}")


@composite("functional", autocast="float32")
def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far `input1` is from leading `input2` by `margin`, or from trailing it where `target` is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_ranks("margin_ranking_loss", input1, input2, target)
    return reduce_loss((margin - target * (input1 - input2)).clamp_min(0), reduction)


@composite("functional", autocast="float32")
def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where `target` is 1, and its shortfall from `margin` where `target` is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = _where(target == 1, 0, (margin - input).clamp_min(0)) + _where(target == -1, 0, input)
    return reduce_loss(losses, reduction)


@composite("functional", autocast="float32")
def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """One less the cosine of each pair where `target` is 1, and its excess over `margin` where it is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            "cosine_embedding_loss needs two matrices and a vector of targets, or two vectors and one "
            f"target, but got shapes {tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(target.shape)}"
        )
    first, second = (vectors.square().sum(-1) + _LEAST_SQUARED_NORM for vectors in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = _where(target == 1, 1 - cosine, _where(target == -1, (cosine - margin).clamp_min(0), 0))
    return reduce_loss(losses, reduction)


@composite("functional")
def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """How far `positive` is from being nearer to `anchor` than `negative` is, by `margin`.

    With `swap`, the distance of `negative` is taken from the nearer of `anchor` and `positive`.
    """
    reduction = chosen_reduction(None, None, reduction)
    if not margin > 0:
        raise ValueError(f"a triplet loss needs a positive margin, but got {margin}")
    _check_ranks("a triplet loss", anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduce_loss((margin + near - far).clamp_min(0), reduction)


@composite("functional", autocast="float32")
def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with distances in the `p`-norm."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda first, second: pairwise_distance(first, second, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )


def _score_rows(name: str, input: Tensor) -> Tensor:
    require_kind(name, input.dtype, "float")
    if input.ndim > 2 or input.shape[-1:] == (0,):
        raise RuntimeError(f"{name} needs a vector or a matrix of scores, but got shape {tuple(input.shape)}")
    return input if input.ndim == 2 else input.reshape(1, -1)


def _check_classes(name: str, target: Tensor, lowest: int, classes: int) -> None:
    if target.dtype is not dtypes.int64:
        raise RuntimeError(f"{name} needs int64 targets, but got {target.dtype}")
    if target.numel() and not target.is_meta and ((target.min() < lowest) | (target.max() >= classes)):
        raise RuntimeError(f"{name} needs targets from {lowest} to {classes - 1}, but some are out of range")


@composite("functional", autocast="float32")
def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far the target's score is from leading each other class's by `margin`, to the power `p`."""
    name = "multi_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    if p not in (1, 2):
        raise ValueError(f"{name} needs p to be 1 or 2, but got {p}")
    scores = _score_rows(name, input)
    rows, classes = scores.shape
    if target.ndim > 1 or target.numel() != rows:
        raise RuntimeError(f"{name} needs a vector of {rows} targets, but got shape {tuple(target.shape)}")
    if weight is not None and weight.shape != (classes,):
        error = RuntimeError if weight.ndim == 1 else ValueError
        raise error(f"{name} needs a vector of {classes} weights, but got shape {tuple(weight.shape)}")
    _check_classes(name, target, 0, classes)
    chosen = target.reshape(rows, 1)
    shortfalls = (margin - scores.gather(1, chosen) + scores).relu() ** p
    losses = shortfalls.scatter(1, chosen, 0.0).sum(1) / classes
    if weight is not None:
        losses = losses * weight.gather(0, chosen.squeeze(1))
    return reduce_loss(losses.reshape(target.shape), reduction)


@composite("functional", autocast="float32")
def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """How far each target's score is from leading each other class's by 1. A row's targets end at a -1."""
    name = "multilabel_margin_loss"
    reduction = chosen_reduction(size_average, reduce, reduction)
    scores = _score_rows(name, input)
    classes = scores.shape[1]
    if (target.shape or (1,)) != (input.shape or (1,)):
        raise RuntimeError(f"{name} needs targets of shape {tuple(input.shape)}, not {tuple(target.shape)}")
    _check_classes(name, target, -1, classes)
    target = target.reshape(scores.shape)
    if len(target) and not target.is_meta:  # columns after the longest list cost nothing
        has_end, end = (target < 0).max(1)
        target = target[:, : max(int(end.where(has_end, classes).max()), 1)]
    listed = (target < 0).cumsum(1) == 0
    places = _where(listed, target, classes)  # one past the classes takes what follows a row's targets
    rivals = listed.new_ones(len(scores), classes + 1).scatter(1, places, False)[:, :classes]
    chosen = scores.gather(1, target.clamp_min(0))
    # Dimension 1 runs along a few of a row's targets, and dimension 2 along its classes.
    few = max(_MOST_PAIRS // max(scores.numel(), 1), 1)
    totals = [
        _where(rivals.unsqueeze(1), (1 - (part.unsqueeze(2) - scores.unsqueeze(1))).relu(), 0).sum(2)
        for part in chosen.split(few, 1)
    ]
    losses = _where(listed, cat(totals, 1), 0).sum(1) / classes
    return reduce_loss(losses.reshape(input.shape[:-1]), reduction)
