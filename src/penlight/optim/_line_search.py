"""A line search for the strong Wolfe conditions (Nocedal and Wright, algorithms 3.5 and 3.6)."""

from __future__ import annotations

import math
from collections import namedtuple

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

# A point on the line: how far along it is, and the loss, its slope along the line, and its gradient there.
Trial = namedtuple("Trial", ["length", "loss", "slope", "grad"])

_DECREASE = 1e-4  # the share of the fall that the first slope promises which a point has to deliver
_FLATNESS = 0.9  # the share of the first slope that may be left
_LEAST_GROWTH, _MOST_GROWTH = 0.01, 10.0
_MARGIN = 0.1  # of a bracket's width; trials stay this far inside it, so that it keeps shrinking


def _cubic_minimum(one: Trial, other: Trial, low: float, high: float) -> float:
    """Where in [low, high] the cubic that fits both trials is least (equation 3.59); else the middle."""
    span = other.length - one.length
    bend = one.slope + other.slope - 3 * (other.loss - one.loss) / span
    discriminant = bend * bend - one.slope * other.slope
    if 0 <= discriminant < math.inf:
        root = math.copysign(math.sqrt(discriminant), span)
        if divisor := other.slope - one.slope + 2 * root:
            return min(max(other.length - span * (other.slope + root - bend) / divisor, low), high)
    return (low + high) / 2


def strong_wolfe(
    probe: Callable[[float], Trial], start: Trial, length: float, tolerance: float, budget: int
) -> Trial:
    """Tries lengths, from `length` on, until the loss has fallen enough and its slope has flattened enough.

    Gives the best point so far if the bracket gets narrower than `tolerance`, or after `budget` more trials
    than the first.
    """
    best = start
    beyond: Trial | None = None  # once there is one, a minimum lies between it and `best`
    for _ in range(1 + max(budget, 0)):
        trial, before = probe(length), best
        if not (trial.loss <= start.loss + _DECREASE * length * start.slope and trial.loss < best.loss):
            beyond = trial
        elif abs(trial.slope) <= -_FLATNESS * start.slope:
            return trial
        else:
            if trial.slope * (trial.length - best.length) >= 0:
                beyond = best
            best = trial

        if beyond is None:
            least = length + _LEAST_GROWTH * (length - before.length)
            length = _cubic_minimum(before, best, least, _MOST_GROWTH * length)
            continue
        low, high = sorted((best.length, beyond.length))
        if high - low <= max(tolerance, math.ulp(high) / _MARGIN):
            break
        margin = _MARGIN * (high - low)
        length = _cubic_minimum(best, beyond, low + margin, high - margin)
    return best
