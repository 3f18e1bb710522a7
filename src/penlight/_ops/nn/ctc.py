"""Connectionist temporal classification (Graves et al., 2006): a loss summed over all alignments."""

from __future__ import annotations

from typing import Any

from penlight._core import dtypes
from penlight._core.tensor import Tensor
from penlight._core.value_types import Ints
from penlight._dispatch.arrays import write_at
from penlight._dispatch.definitions import composite, derivative, primitive
from penlight._dispatch.rules import listed
from penlight._dispatch.spec import Array, ArrayModule, Spec
from penlight._ops.nn.loss_reduction import chosen_reduction, reduce_loss


def _states(xp: ArrayModule, log_probs: Array, targets: Array, lengths: Ints, blank: int) -> Array:
    """Each sample's labels, with a blank before, between and after them, and blanks for padding."""
    used = xp.arange(max(lengths)) < xp.asarray(lengths)[:, None]
    labels = targets[:, : max(lengths)][used] if targets.ndim == 2 else targets
    if ((labels < 0) | (labels >= log_probs.shape[2])).any():
        raise RuntimeError(f"ctc_loss: the targets must be from 0 to {log_probs.shape[2] - 1}")
    states = xp.full((len(lengths), 2 * max(lengths) + 1), blank)
    states[:, 1::2][used] = labels
    return states


def _prefixes(xp: ArrayModule, emissions: Array, states: Array) -> Array:
    """At `[time, sample, state]`, the log-probability of being in the state after that many steps."""
    barred = xp.zeros(states.shape)  # a path may skip a blank, but not between equal labels
    barred[:, 2:][states[:, 2:] == states[:, :-2]] = -xp.inf
    table = xp.full((len(emissions) + 1, len(states), states.shape[1] + 2), -xp.inf)
    table[0, :, 2] = 0
    for before, after, emitted in zip(table, table[1:], emissions):
        near = xp.logaddexp(before[:, 2:], before[:, 1:-1])
        after[:, 2:] = xp.logaddexp(near, before[:, :-2] + barred) + emitted
    return table[:, :, 2:]


def _log_likelihoods(xp: ArrayModule, prefixes: Array, input_lengths: Ints, target_lengths: Ints) -> Array:
    samples, last = xp.arange(len(input_lengths)), 2 * xp.asarray(target_lengths)
    ends = prefixes[xp.asarray(input_lengths), samples]
    return xp.logaddexp(ends[samples, last], xp.where(last > 0, ends[samples, last - 1], -xp.inf))


@primitive(lambda log_probs, *rest: Spec(log_probs.shape[1:2], log_probs.dtype))
def _ctc_losses(
    xp: ArrayModule,
    log_probs: Array,
    targets: Array,
    input_lengths: Ints,
    target_lengths: Ints,
    blank: int,
    zero_infinity: bool,
) -> Array:
    states = _states(xp, log_probs, targets, target_lengths, blank)
    prefixes = _prefixes(xp, xp.take_along_axis(log_probs, states[None], 2), states)
    losses = -_log_likelihoods(xp, prefixes, input_lengths, target_lengths)
    return xp.where(zero_infinity & (losses == xp.inf), 0, losses)


@primitive(lambda log_probs, *rest: Spec(log_probs.shape, log_probs.dtype))
def _ctc_slopes(
    xp: ArrayModule,
    log_probs: Array,
    targets: Array,
    input_lengths: Ints,
    target_lengths: Ints,
    blank: int,
    zero_infinity: bool,
) -> Array:
    """Each class's probability less its share of the alignments: the gradient before log_softmax."""
    states = _states(xp, log_probs, targets, target_lengths, blank)
    emissions = xp.take_along_axis(log_probs, states[None], 2)
    prefixes = _prefixes(xp, emissions, states)
    likelihoods = _log_likelihoods(xp, prefixes, input_lengths, target_lengths)[:, None]

    times, samples, places = xp.ogrid[: len(emissions), : len(states), : states.shape[1]]
    times_left = xp.asarray(input_lengths)[:, None] - 1 - times
    places_left = 2 * xp.asarray(target_lengths)[:, None] - places
    backwards = (
        times_left,
        samples,
        places_left,
    )  # reverses each sample within its lengths; padding wraps round
    suffixes = _prefixes(xp, emissions[backwards], states[samples, places_left][0])[1:][backwards]

    counted = (places_left >= 0) & (emissions > -xp.inf)
    shares = xp.where(counted, xp.exp(prefixes[1:] + suffixes - emissions - likelihoods), 0)
    slopes = xp.exp(log_probs.astype(shares.dtype))
    write_at(xp, slopes, (times, samples, states[None]), -shares, "add")
    slopes = xp.where(likelihoods == -xp.inf, 0 if zero_infinity else xp.nan, slopes)
    return xp.where(times_left >= 0, slopes, 0)


@derivative(_ctc_losses, "log_probs")
def _(
    grad: Tensor,
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Ints,
    target_lengths: Ints,
    blank: int,
    zero_infinity: bool,
) -> Tensor:
    return grad[:, None] * _ctc_slopes(
        log_probs, targets, input_lengths, target_lengths, blank, zero_infinity
    )


def _lengths(name: str, lengths: Tensor | Ints, count: int, most: int) -> tuple[int, ...]:
    values = listed(lengths.flatten()) if isinstance(lengths, Tensor) else lengths
    if len(values) != count or not all(type(value) is int and 0 <= value <= most for value in values):
        raise RuntimeError(f"ctc_loss: {name} must be {count} integers from 0 to {most}, not {list(values)}")
    return tuple(values)


@composite("functional torch", autocast="cpu:float32")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Ints,
    target_lengths: Tensor | Ints,
    blank: int = 0,
    reduction: Any = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Minus the log-probability of the targets, for `log_probs` of shape `(time, batch, classes)`.

    `targets` has a padded row for each sample, or all their labels in a row. `mean` divides each loss by its
    target's length first. The gradient takes `log_probs` to be the result of `log_softmax`.
    """
    reduction = chosen_reduction(
        None, None, dict(enumerate(("none", "mean", "sum"))).get(reduction, reduction)
    )
    batch = log_probs[:, None] if log_probs.ndim == 2 else log_probs
    if batch.dtype not in (dtypes.float32, dtypes.float64):
        raise NotImplementedError(f"ctc_loss takes float32 or float64, not {batch.dtype}")
    if batch.ndim != 3 or not batch.numel() or not 0 <= blank < batch.shape[2]:
        raise RuntimeError(
            f"ctc_loss needs (time, batch, classes) with the class {blank}, not {tuple(batch.shape)}"
        )
    steps, count, _ = batch.shape
    if targets.ndim == 0 or targets.shape[:-1] not in ((), (count,)):
        raise RuntimeError(
            f"ctc_loss needs 1 or {count} rows of targets, not the shape {tuple(targets.shape)}"
        )
    inputs = _lengths("input_lengths", input_lengths, count, steps)
    labels = _lengths("target_lengths", target_lengths, count, targets.shape[-1])
    if targets.ndim == 1 and sum(labels) != len(targets):
        raise RuntimeError(
            f"ctc_loss: target_lengths add up to {sum(labels)}, but there are {len(targets)} targets"
        )
    losses = _ctc_losses(batch, targets.long().to(batch.device), inputs, labels, blank, zero_infinity)
    if reduction == "mean":
        losses = losses / losses.new_tensor(labels).clamp(min=1)
    return reduce_loss(losses if log_probs.ndim == 3 else losses.squeeze(0), reduction)
