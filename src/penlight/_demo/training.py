"""Trains the character model against the clock, and measures its loss."""

from __future__ import annotations

import math
import time

from tqdm import tqdm

import penlight
import penlight.nn.functional as F
from penlight import Tensor
from penlight._demo.corpus import WINDOW, Corpus, windows_at
from penlight._demo.model import CharacterModel

BATCH = 32
PEAK_LEARNING_RATE = 1e-2
WARM_UP_STEPS = 10
MAX_PASSES = 10  # over the training text; further ones only memorise it
MIN_STEPS = 100
CHECKS = 20  # of the validation loss in one run


def _loss(model: CharacterModel, codes: Tensor, starts: Tensor) -> Tensor:
    inputs, targets = windows_at(codes, starts)
    return F.cross_entropy(model(inputs).flatten(0, 1), targets.flatten())


def evaluate(model: CharacterModel, part: list[int]) -> float:
    """The mean loss over every character of `part` but the first."""
    model.eval()
    codes, starts = penlight.tensor(part), penlight.arange(0, len(part) - 1, WINDOW)
    with penlight.no_grad():
        total = sum(float(_loss(model, codes, batch)) * len(batch) for batch in starts.split(BATCH))
    return total / len(starts)


def train(model: CharacterModel, data: Corpus, seconds: float) -> int:
    """Trains until the time or the text is used up, and returns the number of steps.

    A short text is soon overfitted, so the model keeps the weights that did best on the validation text.
    """
    codes = penlight.tensor(data.training)
    optimizer = penlight.optim.AdamW(model.parameters(), betas=(0.9, 0.99), weight_decay=0.1)
    max_steps = max(MIN_STEPS, MAX_PASSES * len(codes) // (BATCH * WINDOW))
    best_loss, best_state = math.inf, model.state_dict()
    steps, progress, checks, start = 0, 0.0, 0, time.monotonic()
    with tqdm(
        total=1.0, bar_format="Training {percentage:3.0f}%|{bar}| {elapsed}{postfix}", mininterval=0.5
    ) as bar:
        while progress < 1:
            steps += 1
            for group in optimizer.param_groups:
                group["lr"] = PEAK_LEARNING_RATE * min(1, steps / WARM_UP_STEPS) * (1 - progress)
            loss = _loss(model.train(), codes, penlight.randint(len(codes) - WINDOW, (BATCH,)))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

            progress = min(1, max(steps / max_steps, (time.monotonic() - start) / seconds))
            if int(progress * CHECKS) > checks:
                checks = int(progress * CHECKS)
                if (validation_loss := evaluate(model, data.validation)) < best_loss:
                    best_loss = validation_loss
                    best_state = {name: value.clone() for name, value in model.state_dict().items()}
            bar.set_postfix_str(f"step {steps}, loss {loss.item():.3f}", refresh=False)
            bar.update(progress - bar.n)
    model.load_state_dict(best_state)
    return steps
