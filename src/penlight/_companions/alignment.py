"""torchaudio's ops over the alignments of labels to frames: CTC's best one, and a transducer's sum."""

from __future__ import annotations

from typing import Any

import numpy as np

from penlight._backends.cpu.companions import widened
from penlight._companions.definitions import check_floats, provides
from penlight._core.dtypes import int32, int64
from penlight._core.interop import from_numpy
from penlight._core.tensor import Tensor


@provides("_torchaudio::is_align_available() -> bool")
def _is_align_available() -> bool:
    return True


def _check_lengths(name: str, what: str, lengths: Tensor, batch: int, least: int, longest: int) -> None:
    values = lengths.tolist()
    if lengths.shape != (batch,) or not batch or min(values) < least or max(values) != longest:
        raise RuntimeError(
            f"{name}: {what} must be {batch} numbers from {least} to {longest} that reach it, not {values}"
        )


def _check_labels(name: str, labels: Tensor, blank: int, classes: int, *lengths: Tensor) -> None:
    if any(tensor.dtype not in (int32, int64) for tensor in (labels, *lengths)):
        raise RuntimeError(f"{name}: the targets and the lengths must be of int32 or int64")
    if not 0 <= blank < classes or ((labels < 0) | (labels >= classes)).any():
        raise RuntimeError(f"{name}: the blank and the targets must be from 0 to {classes - 1}")


def _best_path(log_probs: Any, states: Any) -> Any:
    """Viterbi's method. Of equally good ways into a state, the one that moves least is taken."""
    barred = np.zeros(len(states), log_probs.dtype)  # a path may skip a blank, but not between equal labels
    barred[2:][states[2:] == states[:-2]] = -np.inf
    scores = np.full(len(states) + 2, -np.inf, log_probs.dtype)
    scores[2] = 0
    stay, step, skip = scores[2:], scores[1:-1], scores[:-2]
    steps, skips = np.empty((2, len(log_probs), len(states)), bool)
    for frame, stepped, skipped in zip(log_probs, steps, skips):
        near, far = np.maximum(stay, step), skip + barred
        np.greater(step, stay, out=stepped)
        np.greater(far, near, out=skipped)
        np.add(np.maximum(near, far), frame[states], out=stay)
    state = len(states) - 1 - (len(states) > 1 and not scores[-1] > scores[-2])
    if not stay[state] > -np.inf:
        raise RuntimeError("forced_align: no alignment has a probability above zero, or log_probs holds NaN")
    path = np.empty(len(log_probs), np.int64)
    for time in reversed(range(len(path))):
        path[time] = state
        state -= 2 if skips[time, state] else int(steps[time, state])
    return states[path]


@provides(
    "torchaudio::forced_align(Tensor log_probs, Tensor targets, Tensor input_lengths, Tensor target_lengths, "
    "int blank) -> (Tensor, Tensor)",
    opaque=False,
)
def _(
    log_probs: Tensor, targets: Tensor, input_lengths: Tensor, target_lengths: Tensor, blank: int
) -> tuple[Tensor, Tensor]:
    """The class of each frame on the likeliest path that spells the targets, and `log_probs` itself."""
    check_floats("forced_align", log_probs)
    if (log_probs.ndim, targets.ndim) != (3, 2) or (len(log_probs), len(targets)) != (1, 1):
        raise RuntimeError(
            "forced_align takes one sequence, in the shapes (1, frames, classes) and (1, labels), "
            f"not {tuple(log_probs.shape)} and {tuple(targets.shape)}"
        )
    _, frames, classes = log_probs.shape
    _check_labels("forced_align", targets, blank, classes, input_lengths, target_lengths)
    _check_lengths("forced_align", "input_lengths", input_lengths, 1, 1, frames)
    _check_lengths("forced_align", "target_lengths", target_lengths, 1, 0, targets.shape[1])
    labels = targets[0].numpy(force=True)
    needed = len(labels) + np.count_nonzero(labels[1:] == labels[:-1])
    if needed > frames:
        raise RuntimeError(
            f"forced_align: the targets, with a blank in each repeat, take {needed} frames of {frames}"
        )
    states = np.full(2 * len(labels) + 1, blank)
    states[1::2] = labels
    with np.errstate(all="ignore"):
        path = _best_path(widened(log_probs)[0].numpy(force=True), states)
    return from_numpy(path[None]).to(targets, copy=True), log_probs


def _arrivals(down: Any, right: Any, starts: Any) -> Any:
    """In each sample's grid, the log-probability of reaching each cell from its place in `starts`.

    `down` and `right` hold the log-probabilities of entering a cell by those moves.
    """
    batch, rows, columns = down.shape
    # With a margin above and on the left, the cells of an antidiagonal are a slice of the flat grid.
    down, right, total = (
        np.pad(grid, ((0, 0), (1, 0), (1, 0)), constant_values=-np.inf).reshape(batch, -1)
        for grid in (down, right, np.where(starts, 0.0, -np.inf))
    )
    for line in range(1, rows + columns - 1):
        first = (max(0, line - columns + 1) + 1) * columns + line + 2
        end = (min(line, rows - 1) + 1) * columns + line + 3
        here, above, before = (slice(first - back, end - back, columns) for back in (0, columns + 1, 1))
        arriving = np.logaddexp(total[:, above] + down[:, here], total[:, before] + right[:, here])
        total[:, here] = np.logaddexp(total[:, here], arriving)
    return total.reshape(batch, rows + 1, columns + 1)[:, 1:, 1:]


def _transitions(waits: Any, emits: Any, frames: Any, lengths: Any) -> tuple[Any, Any, Any]:
    """Each sample's log-likelihood, and the share of it that leaves each cell by a blank and by a label."""
    # One more row, where a path lies after its last blank.
    waits, emits = (np.pad(moves, ((0, 0), (0, 1), (0, 0))) for moves in (waits, emits))
    time, place = np.ogrid[: waits.shape[1], : waits.shape[2]]
    frames, lengths = frames[:, None, None], lengths[:, None, None]
    waits = np.where((time < frames) & (place <= lengths), waits, -np.inf)
    emits = np.where((time < frames) & (place < lengths), emits, -np.inf)
    starts = np.broadcast_to(time + place == 0, waits.shape)
    prefixes = _arrivals(np.roll(waits, 1, 1), np.roll(emits, 1, 2), starts)
    backwards = np.s_[:, ::-1, ::-1]
    ends = (time == frames) & (place == lengths)
    suffixes = _arrivals(waits[backwards], emits[backwards], ends[backwards])[backwards]
    likelihoods = suffixes[:, 0, 0]
    prefixes = prefixes - likelihoods[:, None, None]
    by_blank = np.exp(prefixes + waits + np.roll(suffixes, -1, 1))
    by_label = np.exp(prefixes + emits + np.roll(suffixes, -1, 2))
    return likelihoods, by_blank[:, :-1], by_label[:, :-1]


@provides(
    "torchaudio::rnnt_loss_forward(Tensor logits, Tensor targets, Tensor logit_lengths, "
    "Tensor target_lengths, int blank, float clamp, bool fused_log_softmax) -> (Tensor, Tensor)"
)
def _(
    logits: Tensor,
    targets: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    clamp: float,
    fused_log_softmax: bool,
) -> tuple[Tensor, Tensor]:
    """Each sample's transducer loss (Graves, 2012) and its gradient, which a positive `clamp` bounds."""
    check_floats("rnnt_loss", logits)
    if logits.ndim != 4 or targets.shape != (len(logits), logits.shape[2] - 1):
        raise RuntimeError(
            "rnnt_loss needs the shapes (batch, frames, labels + 1, classes) and (batch, labels), "
            f"not {tuple(logits.shape)} and {tuple(targets.shape)}"
        )
    batch, steps, places, classes = logits.shape
    _check_lengths("rnnt_loss", "logit_lengths", frames, batch, 1, steps)
    _check_lengths("rnnt_loss", "target_lengths", lengths, batch, 0, places - 1)
    is_label = lengths.new_tensor(range(places)) < lengths[:, None]
    labels = targets.new_zeros(batch, places).masked_scatter_(is_label, targets[is_label[:, :-1]])
    _check_labels("rnnt_loss", labels, blank, classes, frames, lengths)

    log_probs = widened(logits).log_softmax(3) if fused_log_softmax else widened(logits)
    chosen = labels.long()[:, None, :, None].expand(-1, steps, -1, 1)
    moves = (log_probs[..., blank].double(), log_probs.gather(3, chosen)[..., 0].double(), frames, lengths)
    with np.errstate(all="ignore"):
        found = _transitions(*(tensor.numpy(force=True) for tensor in moves))
    likelihoods, by_blank, by_label = (from_numpy(array.copy()).to(log_probs) for array in found)
    if fused_log_softmax:
        visits = (by_blank + by_label)[..., None]
        slopes = log_probs.exp_().mul_(visits).masked_fill_(visits == 0, 0)  # padding may hold anything
    else:
        slopes = log_probs.new_zeros(logits.shape)
    slopes[..., blank] -= by_blank
    slopes.scatter_add_(3, chosen, -by_label[..., None])
    return -likelihoods.to(logits.dtype), (slopes.clamp_(-clamp, clamp) if clamp > 0 else slopes).to(
        logits.dtype
    )
