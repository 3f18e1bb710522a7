"""The inference workloads, exported by penlight and run by ONNX Runtime."""

import io
import os
from collections.abc import Callable
from typing import Any

import models
import numpy as np
import onnxruntime
import steps
import torch
import workloads
from torch import nn


def session(model: nn.Module, *example: Any, **options: Any) -> Callable[..., list[np.ndarray]]:
    file = io.BytesIO()
    torch.onnx.export(model, example, file, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", torch.get_num_threads()))
    runner = onnxruntime.InferenceSession(file.getvalue(), settings, ["CPUExecutionProvider"])
    names = [input.name for input in runner.get_inputs()]
    return lambda *arrays: runner.run(None, dict(zip(names, arrays)))


def inference(model: nn.Module, x: torch.Tensor) -> steps.Step:
    run, array = session(steps.seeded(model).eval(), x), x.numpy()
    return lambda: torch.from_numpy(run(array)[0])


def streaming(rnn: nn.LSTM, length: int) -> steps.Step:
    frames = steps.floats(length, 1, 1, rnn.input_size)
    zeros = torch.zeros(rnn.num_layers, 1, rnn.hidden_size)
    run = session(steps.seeded(rnn).eval(), frames[0], (zeros, zeros.clone()))

    def step() -> torch.Tensor:
        state = [zeros.numpy()] * 2
        for frame in frames.numpy():
            y, *state = run(frame, *state)
        return torch.from_numpy(y)

    return step


class Decoder(nn.Module):
    def __init__(self, model: models.Transformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, *past: torch.Tensor) -> tuple[torch.Tensor, ...]:
        hidden, present = self.model.encode(tokens, list(zip(past[::2], past[1::2])))
        return self.model.head(hidden) if past else hidden, *(part for pair in present for part in pair)


def decoding(model: models.Transformer, prompt_length: int, new_tokens: int) -> steps.Step:
    tokens = steps.integers(model.embed.num_embeddings, 1, prompt_length + new_tokens)
    decoder, prompt = Decoder(steps.seeded(model)).eval(), tokens[:, :prompt_length]
    with torch.no_grad():
        cache = [part.contiguous() for part in decoder(prompt)[1:]]
    names = [f"past{at}" for at in range(len(cache))]
    lengths = {name: {2: "length"} for name in names}
    begin = session(decoder, prompt)
    go_on = session(decoder, tokens[:, :1], *cache, input_names=["token", *names], dynamic_axes=lengths)

    def step() -> torch.Tensor:
        _, *past = begin(prompt.numpy())
        for at in range(prompt_length, prompt_length + new_tokens):
            logits, *past = go_on(tokens.numpy()[:, at : at + 1], *past)
        return torch.from_numpy(logits)

    return step


steps.inference, steps.streaming, steps.decoding = inference, streaming, decoding
WORKLOADS = {
    name: build for name, build in workloads.WORKLOADS.items() if name.endswith(("infer", "stream", "decode"))
}
