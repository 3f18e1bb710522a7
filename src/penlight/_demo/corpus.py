"""A text as numbered characters, divided into parts for training, validation and the final score."""

from __future__ import annotations

import math
from collections import Counter
from itertools import pairwise

import penlight
from penlight import Tensor

WINDOW = 64  # the characters in one training sequence
MAX_VALIDATION_WINDOWS = 64
MAX_HELD_OUT_WINDOWS = 512
SMOOTHING = 5.0  # how many sightings of a character the overall frequencies are worth to the bigram model


class Corpus:
    """`validation` and `held_out` are whole windows and one more character, the last window's last target."""

    def __init__(self, text: str) -> None:
        self.alphabet = sorted(set(text))
        numbers = {character: number for number, character in enumerate(self.alphabet)}
        codes = [numbers[character] for character in text]
        windows = len(codes) // WINDOW
        validation = min(windows // 20, MAX_VALIDATION_WINDOWS) * WINDOW + 1
        held_out = min(windows // 10, MAX_HELD_OUT_WINDOWS) * WINDOW + 1
        self.training = codes[: -validation - held_out]
        self.validation = codes[-validation - held_out : -held_out]
        self.held_out = codes[-held_out:]

    def decode(self, codes: list[int]) -> str:
        return "".join(self.alphabet[code] for code in codes)

    def bigram_loss(self) -> float:
        """The held-out loss of predicting each character from counts of what followed the one before it."""
        singles, pairs = Counter(self.training[:-1]), Counter(pairwise(self.training))
        total = singles.total() + len(self.alphabet)

        def probability(first: int, second: int) -> float:
            overall = (singles[second] + 1) / total
            return (pairs[first, second] + SMOOTHING * overall) / (singles[first] + SMOOTHING)

        losses = [-math.log(probability(*pair)) for pair in pairwise(self.held_out)]
        return sum(losses) / len(losses)


def windows_at(codes: Tensor, starts: Tensor) -> tuple[Tensor, Tensor]:
    """The windows that begin at `starts`, and the character that follows each of their characters."""
    rows = codes[starts.unsqueeze(1) + penlight.arange(WINDOW + 1)]
    return rows[:, :-1], rows[:, 1:]
