"""The losses that score a distribution over classes: negative log-likelihood and cross-entropy."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any

from penlight import _C
from penlight._core import dtypes
from penlight._core.dtypes import HALVES
from penlight._core.tensor import Tensor
from penlight._dispatch.definitions import composite, primitive
from penlight._dispatch.rules import require_kind, widened
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.nn.loss_reduction import chosen_reduction, reduce_loss


@primitive(lambda target, classes, ignore_index: Spec(target.shape, target.dtype), batching="elementwise")
def _valid_classes(xp: ArrayModule, target: Array, classes: int, ignore_index: int) -> Array:
    """The targets, with class 0 for those that are ignored."""
    counted = target != ignore_index
    strays = target[counted & ((target < 0) | (target >= classes))]
    if strays.size:
        raise IndexError(
            f"the target {strays[0]} is out of bounds for {classes} classes; targets must be from 0 to "
            f"{classes - 1}, or be the ignore_index {ignore_index}"
        )
    return xp.where(counted, target, 0)


def _smoothed_likelihood_loss(
    logs: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str, smoothing: float
) -> Tensor:
    """The loss of rows of log-probabilities. A part `smoothing` of each target is spread over all classes."""
    classes, counted = _valid_classes(target, logs.shape[1], ignore_index), target != ignore_index
    losses = -logs.gather(1, classes.unsqueeze(1)).squeeze(1)
    shares = counted
    if weight is not None:
        shares = weight.gather(0, classes).where(counted, 0)
        losses = losses * shares
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * (logs if weight is None else logs * weight).mean(1)
    losses = losses.where(counted, 0)
    if reduction != "mean":
        return reduce_loss(losses, reduction)
    return losses.sum() / shares.sum()


@composite()
def _nll_rows(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    return _smoothed_likelihood_loss(input, target, weight, ignore_index, reduction, 0.0)


@composite()
def _cross_entropy_rows(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    return _smoothed_likelihood_loss(input.log_softmax(1), target, weight, ignore_index, reduction, 0.0)


def _check_scores(name: str, input: Tensor, weight: Tensor | None) -> None:
    if input.ndim == 0:
        raise ValueError(f"{name} needs scores of shape (C,), (N, C) or (N, C, ...), but got a 0-d tensor")
    require_kind(name, input.dtype, "float")
    classes = input.shape[input.ndim > 1]
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"{name} needs a weight for each of {classes} classes, not {tuple(weight.shape)}")


def _check_indices(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    shape, given = input.shape, target.shape
    needed = (shape[0], *shape[2:]) if len(shape) > 1 else ()
    if given != needed and (needed or given != (1,)):
        error = RuntimeError if needed and given[:1] == needed[:1] else ValueError
        raise error(
            f"{name}: scores of shape {tuple(shape)} need targets of shape {needed}, not {tuple(given)}"
        )
    if target.dtype is not dtypes.int64 and target.dtype is not dtypes.uint8:
        raise RuntimeError(
            f"{name} needs class indices of torch.int64, not {target.dtype}; call long() on them"
        )
    if weight is not None and (
        weight.dtype is not input.dtype or (weight.requires_grad and _C.is_grad_enabled())
    ):
        raise RuntimeError(
            f"{name} needs weights of {input.dtype} that require no gradient; use detach() and to()"
        )


def _by_rows(
    loss: Callable[..., Tensor], input: Tensor, target: Tensor, weight: Tensor | None, *options: Any
) -> Tensor:
    """Applies a loss for `(N, C)` scores in single or double precision to any others."""
    if input.ndim == 2 and input.dtype not in HALVES and target.dtype is dtypes.int64:
        return loss(input, target, weight, *options)
    shape = target.shape if input.ndim > 1 else ()
    rows = widened(input).movedim(int(input.ndim > 1), -1)
    rows = rows.reshape(prod(shape), rows.shape[-1])
    result = loss(rows, target.long().flatten(), None if weight is None else widened(weight), *options)
    return (result.reshape(shape) if result.ndim else result).to(input.dtype)


@composite("functional", autocast="float32")
def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the log-probability of each target. The mean is weighted, and leaves ignored targets out."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_scores("nll_loss", input, weight)
    _check_indices("nll_loss", input, target, weight)
    return _by_rows(_nll_rows, input, target, weight, ignore_index, reduction)


def _cross_entropy_of_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, reduction: str, smoothing: float
) -> Tensor:
    dim = int(input.ndim > 1)
    shares = widened(target)
    if smoothing:
        shares = shares * (1 - smoothing) + smoothing / max(input.shape[dim], 1)
    if weight is not None:
        shares = shares * weight.reshape(len(weight), *[1] * (input.ndim - 2))
    losses = -(widened(input).log_softmax(dim) * shares).sum(dim)
    return reduce_loss(losses, reduction).to(
        _C.result_type([x for x in (input, target, weight) if x is not None])
    )


@composite("functional", autocast="float32")
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """`nll_loss` of the `log_softmax` of the scores. A target of their shape holds probabilities."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _check_scores("cross_entropy", input, weight)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(f"cross_entropy needs label_smoothing from 0 to 1, but got {label_smoothing}")
    if input.shape == target.shape:
        if not target.is_floating_point() or ignore_index >= 0:
            raise RuntimeError(
                "cross_entropy: a target of the scores' shape holds probabilities, so it must be "
                f"floating-point, with no ignore_index; got {target.dtype} and ignore_index={ignore_index}"
            )
        return _cross_entropy_of_probabilities(input, target, weight, reduction, label_smoothing)
    _check_indices("cross_entropy", input, target, weight)
    if not label_smoothing:
        return _by_rows(_cross_entropy_rows, input, target, weight, ignore_index, reduction)
    logs = widened(input).log_softmax(int(input.ndim > 1))
    options = ignore_index, reduction, label_smoothing
    return _by_rows(_smoothed_likelihood_loss, logs, target, weight, *options).to(input.dtype)
