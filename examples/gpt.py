"""Trains a small GPT on the characters of a text, and lets it write.

    python -m penlight run examples/gpt.py [--text FILE] [--steps N]

The default text is the documentation that ships with Python.
"""

import argparse
import math
import sys
from pathlib import Path
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

CONTEXT = 64
HEADS = 4
BATCH = 16
PEAK_LEARNING_RATE = 3e-3
WARM_UP = 0.05  # the share of the run in which the learning rate rises


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.projection = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        batch, time, width = x.shape
        packed = self.query_key_value(self.attention_norm(x)).view(batch, time, 3, HEADS, width // HEADS)
        query, key, value = packed.permute(2, 0, 3, 1, 4).unbind(0)
        attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.projection(attended.transpose(1, 2).reshape(batch, time, width))
        return x + self.feed_forward(x)


class GPT(nn.Module):
    def __init__(self, characters: int, width: int, layers: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(characters, width)
        self.positions = nn.Embedding(CONTEXT, width)
        self.blocks = nn.Sequential(*(Block(width) for _ in range(layers)))
        self.norm = nn.LayerNorm(width)
        for embedding in (self.characters, self.positions):
            nn.init.normal_(embedding.weight, std=0.05)

    def forward(self, codes: Tensor) -> Tensor:
        x = self.characters(codes) + self.positions(torch.arange(codes.shape[1]))
        return F.linear(self.norm(self.blocks(x)), self.characters.weight)


def batch_loss(model: GPT, codes: Tensor) -> Tensor:
    starts = torch.randint(len(codes) - CONTEXT, (BATCH, 1))
    rows = codes[starts + torch.arange(CONTEXT + 1)]
    return F.cross_entropy(model(rows[:, :-1]).flatten(0, 1), rows[:, 1:].flatten())


def train(model: GPT, codes: Tensor, steps: int) -> None:
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.99))
    bar = trange(steps, desc="training", disable=None)
    for step in bar:
        progress = (step + 0.5) / steps
        for group in optimizer.param_groups:
            group["lr"] = PEAK_LEARNING_RATE * min(progress / WARM_UP, (1 + math.cos(math.pi * progress)) / 2)
        loss = batch_loss(model, codes)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        bar.set_postfix(loss=f"{loss.item():.3f}", refresh=False)


@torch.no_grad()
def held_out_loss(model: GPT, codes: Tensor, batches: int = 10) -> float:
    return sum(batch_loss(model, codes).item() for _ in range(batches)) / batches


@torch.no_grad()
def generate(model: GPT, prompt: Tensor, count: int, temperature: float = 0.7) -> Tensor:
    codes = prompt
    for _ in range(count):
        scores = model(codes[None, -CONTEXT:])[0, -1]
        codes = torch.cat([codes, torch.multinomial(F.softmax(scores / temperature, dim=0), 1)])
    return codes[len(prompt) :]


def read_text(path: Path | None) -> str:
    if path is None:  # each paragraph once, because topics quote each other
        return "\n\n".join(dict.fromkeys("\n\n".join(topics.values()).split("\n\n")))
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        sys.exit(f"error: cannot read {path} as UTF-8 text: {error}")
    if len(text) < (needed := 10 * (CONTEXT + 1)):
        sys.exit(f"error: {path} has {len(text)} characters, where {needed} are needed")
    return text


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--text", type=Path, metavar="FILE", help="UTF-8 text")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=3)
    parser.add_argument("--write", type=int, default=300, metavar="CHARACTERS", help="how much to generate")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if min(args.steps, args.width, args.layers, args.write) < 1 or args.width % HEADS:
        parser.error(
            f"--steps, --width, --layers and --write must be positive, and --width a multiple of {HEADS}"
        )
    return args


def main() -> None:
    args = parse_arguments()
    text = read_text(args.text)
    alphabet = sorted(set(text))
    numbers = {character: number for number, character in enumerate(alphabet)}
    codes = torch.tensor([numbers[character] for character in text])
    training, held_out = codes[: -(len(codes) // 10)], codes[-(len(codes) // 10) :]

    torch.manual_seed(args.seed)
    model = GPT(len(alphabet), args.width, args.layers)
    print(f"{len(text):,} characters, {sum(weight.numel() for weight in model.parameters()):,} weights")
    print(f"held-out loss before training {held_out_loss(model, held_out):.3f}")
    train(model, training, args.steps)
    print(f"held-out loss after training {held_out_loss(model, held_out):.3f}\n")
    print("".join(alphabet[code] for code in generate(model, held_out[:CONTEXT], args.write).tolist()))


if __name__ == "__main__":
    main()
