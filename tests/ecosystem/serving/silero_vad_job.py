"""silero-vad: speech probabilities from its TorchScript model, over a synthetic vowel between silences."""

import json
import math

import torch
from silero_vad import get_speech_timestamps, load_silero_vad

torch.manual_seed(0)
t = torch.arange(16000 * 2, dtype=torch.float64) / 16000
phase = 2 * math.pi * torch.cumsum(130 + 25 * torch.sin(2 * math.pi * 2 * t), 0) / 16000
voice = sum(
    torch.sin(k * phase) * sum(math.exp(-(((130 * k - formant) / 160) ** 2)) for formant in (650, 1150, 2500))
    for k in range(1, 25)
)
audio = (0.1 * voice * torch.sin(math.pi * 3 * t).abs() * ((t > 0.5) & (t < 1.6))).float()
audio += 0.003 * torch.randn(len(audio))

model = load_silero_vad()
chances = [model(chunk, 16000).item() for chunk in audio[: 512 * 60].split(512)]
spans = get_speech_timestamps(audio, model, threshold=0.3)
print(json.dumps([1 + p for p in chances[::4]] + [float(v) for span in spans for v in span.values()]))
