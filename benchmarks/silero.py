"""A suite of silero-vad's TorchScript model, on one second of sound. Its package runs it on one thread.

    python compare.py --peer PYTHON_WITH_TORCH --suite silero.py --threads 1

The model is the one that `make ecosystem-serving` installs, or the file that SILERO names.
"""

import os
from functools import partial
from pathlib import Path

import steps
import torch
from steps import floats

INSTALLED = (
    Path(__file__)
    .resolve()
    .parents[1]
    .glob(".venv-serving/lib/*/site-packages/silero_vad/data/silero_vad.jit")
)
MODEL = os.environ.get("SILERO") or str(next(INSTALLED))


def streaming(rate: int, streams: int = 1) -> steps.Step:
    model, chunks = torch.jit.load(MODEL).eval(), floats(streams, rate).split(rate // 1000 * 32, 1)[:-1]

    @torch.no_grad()
    def step() -> torch.Tensor:
        model.reset_states()
        return torch.tensor([model(chunk, rate).tolist() for chunk in chunks]).log()

    return step


def whole() -> steps.Step:
    model, sound = torch.jit.load(MODEL).eval(), floats(1, 16000)
    return lambda: model.audio_forward(sound, 16000).log()


WORKLOADS = {
    "stream": partial(streaming, 16000),
    "stream-8k": partial(streaming, 8000),
    "eight-streams": partial(streaming, 16000, 8),
    "whole": whole,
}
