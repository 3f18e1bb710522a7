"""Fine-tunes a published encoder to classify texts, and saves it. It needs transformers.

    python -m penlight run examples/fine_tune.py [--data FILE] [--model NAME_OR_FOLDER] [--output FOLDER]

Each line of FILE is a label, a tab and a text. By default, the model learns which module of Python's standard
library a line of documentation comes from.
"""

import argparse
import importlib
import inspect
import random
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

MODULES = ["calendar", "logging", "math", "operator", "socket", "threading"]
HELD_OUT = 0.2
BATCH = 8
LEARNING_RATE = 1e-4

Example = tuple[str, str]


def documentation() -> list[Example]:
    found = set()
    for name in MODULES:
        for member in vars(importlib.import_module(name)).values():
            for item in [member, *(vars(member).values() if inspect.isclass(member) else ())]:
                if callable(item) and item.__doc__ and name in (getattr(item, "__module__", None) or ""):
                    found.add((name, item.__doc__.strip().partition("\n")[0]))
    return sorted(found)


def read(path: Path) -> list[Example]:
    examples = []
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").splitlines(), 1):
        label, tab, text = line.partition("\t")
        if tab:
            examples.append((label, text))
        elif line.strip():
            raise ValueError(f"line {number} of {path} has no tab between its label and its text")
    if len(examples) < 10 or len({label for label, _ in examples}) < 2:
        raise ValueError(f"{path} needs at least 10 lines and 2 labels")
    return examples


@torch.no_grad()
def accuracy(model: torch.nn.Module, batches: DataLoader) -> float:
    model.eval()
    right = [model(**batch).logits.argmax(1) == batch["labels"] for batch in batches]
    return torch.cat(right).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--output", type=Path, default="fine-tuned")
    options = parser.parse_args()
    torch.manual_seed(0)
    try:
        examples = read(options.data) if options.data else documentation()
        labels = sorted({label for label, _ in examples})
        tokenizer = AutoTokenizer.from_pretrained(options.model)
        model = AutoModelForSequenceClassification.from_pretrained(
            options.model, id2label=dict(enumerate(labels)), ignore_mismatched_sizes=True
        )
        options.output.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    def collate(batch: list[Example]) -> BatchEncoding:
        inputs = tokenizer([text for _, text in batch], padding=True, truncation=True, return_tensors="pt")
        inputs["labels"] = torch.tensor([labels.index(label) for label, _ in batch])
        return inputs

    random.Random(0).shuffle(examples)
    split = int(HELD_OUT * len(examples))
    held_out = DataLoader(examples[:split], BATCH, collate_fn=collate)
    training = DataLoader(examples[split:], BATCH, shuffle=True, collate_fn=collate)
    optimizer = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE)
    print(f"before: {accuracy(model, held_out):.0%} right of {split} held-out texts")
    for epoch in range(1, options.epochs + 1):
        model.train()
        for batch in tqdm(training, leave=False, disable=None):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
        print(f"epoch {epoch}: {accuracy(model, held_out):.0%} right")
    model.save_pretrained(options.output)
    tokenizer.save_pretrained(options.output)
    print(f"saved in {options.output}")


if __name__ == "__main__":
    main()
