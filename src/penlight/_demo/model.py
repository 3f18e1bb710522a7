"""A network that predicts each character from those before it."""

from __future__ import annotations

import penlight
import penlight.nn.functional as F
from penlight import Tensor, nn

EMBEDDING = 32
KERNEL = 4
CHANNELS = 128
HIDDEN = 192
TEMPERATURE = 0.7  # below 1, generated text keeps to the likelier characters


class CharacterModel(nn.Module):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(characters, EMBEDDING)
        self.convolution = nn.Conv1d(EMBEDDING, CHANNELS, KERNEL, bias=False)
        self.norm = nn.BatchNorm1d(CHANNELS)
        self.lstm = nn.LSTM(CHANNELS, HIDDEN, batch_first=True)
        self.output = nn.Linear(HIDDEN, characters)

    def features(self, codes: Tensor) -> Tensor:
        """(batch, time) to (batch, time, channels). Padding on the left alone hides the future."""
        embedded = F.pad(self.embedding(codes).transpose(1, 2), (KERNEL - 1, 0))
        return F.relu(self.norm(self.convolution(embedded))).transpose(1, 2)

    def forward(self, codes: Tensor) -> Tensor:
        """The scores of the next character at each position."""
        return self.output(self.lstm(self.features(codes))[0])

    def generate(self, prompt: list[int], count: int) -> list[int]:
        """`count` sampled characters that continue `prompt`."""
        self.eval()
        codes, state = list(prompt), None
        with penlight.no_grad():
            unread = self.features(penlight.tensor([codes]))
            for _ in range(count):
                hidden, state = self.lstm(unread, state)
                chances = F.softmax(self.output(hidden[0, -1]) / TEMPERATURE, dim=0)
                codes.append(int(penlight.multinomial(chances, 1)))
                unread = self.features(penlight.tensor([codes[-KERNEL:]]))[:, -1:]
        return codes[len(prompt) :]
