"""Fine-tunes a published encoder to classify texts, and saves it. It needs transformers.

    python -m penlight run examples/fine_tune.py [--data FILE] [--model NAME_OR_FOLDER] [--output FOLDER]

FILE is a table with tabs, commas or semicolons. A header names its columns `label` and `text`; without one,
each row is a label and then a text. By default, the model learns which module of Python's standard library a
line of documentation comes from.
"""

import argparse
import csv
import importlib
import inspect
import io
import math
import random
import re
import sys
import unicodedata
from collections import Counter
from pathlib import Path
from typing import Any

import charset_normalizer
import torch
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

MODULES = ["calendar", "logging", "math", "operator", "socket", "threading"]
HELD_OUT = 0.2
BATCH = 8
LEARNING_RATE = 1e-4
MOST_TITLE_ROWS = 20
ADD_HEADER = "give the table a header that names the columns `label` and `text`"

Example = tuple[str, str]
Row = tuple[int, list[str]]  # the line where it starts, and its cells


def documentation() -> list[Example]:
    found = set()
    for name in MODULES:
        for member in vars(importlib.import_module(name)).values():
            for item in [member, *(vars(member).values() if inspect.isclass(member) else ())]:
                if callable(item) and item.__doc__ and name in (getattr(item, "__module__", None) or ""):
                    found.add((name, item.__doc__.strip().partition("\n")[0]))
    return sorted(found)


def is_header(cells: list[str]) -> bool:
    names = [cell.casefold() for cell in cells]
    return names.count("label") == names.count("text") == 1


def read_rows(path: Path, encoding: str | None) -> tuple[list[Row], str]:
    """The rows that are not empty, and the separator of their cells."""
    # A few accents cannot tell one code page from another, so only Unicode is read unasked.
    encodings = [encoding] if encoding else ["utf_8", "utf_16", "utf_32"]
    match = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=math.inf).best()
    if match is None:
        raise ValueError(
            f"{path} is not text in {encoding or 'UTF-8'}; save it as CSV in UTF-8, "
            "or name its --encoding, such as cp1252 or gbk"
        )
    text = unicodedata.normalize("NFC", str(match)).replace("\xa0", " ").replace("\ufeff", "").rstrip("\x1a")
    csv.field_size_limit(max(len(text), csv.field_size_limit()))

    def parse(separator: str, **dialect: Any) -> list[Row]:
        reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True, **dialect)
        rows, line = [], 1
        try:
            for cells in reader:
                rows.append((line, [cell.strip() for cell in cells]))
                line = reader.line_num + 1
        except csv.Error as error:
            raise ValueError(f"line {line} of {path} has a stray quote ({error})") from None
        return [(line, cells) for line, cells in rows if any(cells)]

    def fit(separator: str) -> tuple[float, ...]:
        """The right one shows the header, splits the most rows, and leaves few and short first cells."""
        rows = [cells for _, cells in parse(separator)]
        firsts = [cells[0] for cells in rows if len(cells) > 1]
        has_header = any(map(is_header, rows[:MOST_TITLE_ROWS]))
        return has_header, len(firsts) / max(len(rows), 1), -len(set(firsts)), -sum(map(len, set(firsts)))

    separator = max("\t;,", key=fit)
    try:
        return parse(separator, strict=True), separator
    except ValueError:
        rows = parse(separator, quoting=csv.QUOTE_NONE)  # files with tabs often quote nothing
        if separator != "\t" or any(re.fullmatch('".*"".*"', cell) for _, cells in rows for cell in cells):
            raise
        return rows, separator


def read(path: Path, encoding: str | None = None) -> list[Example]:
    rows, separator = read_rows(path, encoding)
    header, columns, titles = None, [0, 1], []
    for at, (_, cells) in enumerate(rows[:MOST_TITLE_ROWS]):
        if is_header(cells):
            names = [cell.casefold() for cell in cells]
            header, columns = cells, [names.index("label"), names.index("text")]
            titles, rows = rows[:at], [row for row in rows[at:] if row[1] != header]
            break
    width = len(header) if header else 2
    has_tabs_in_texts = not header and separator == "\t" and any(len(cells) == 2 for _, cells in rows)
    found = {}
    for line, cells in rows:
        if has_tabs_in_texts:
            cells = [cells[0], "\t".join(cells[1:]).strip()]
        if any(cells[width:]):
            raise ValueError(
                f"line {line} of {path} has more than {width} cells; quote its text, or {ADD_HEADER}"
            )
        label, text = (cells[column] if column < len(cells) else "" for column in columns)
        if not (label and text):
            title = "" if header or found else f"; if it is a title, delete it, or {ADD_HEADER}"
            raise ValueError(f"line {line} of {path} needs both a label and a text, but has {cells}{title}")
        found[line] = label, text

    counts, spellings = Counter(label for label, _ in set(found.values())), {}
    if len(found) < 10 or len(counts) < 2:
        raise ValueError(f"{path} needs at least 10 rows and 2 labels")
    if not header and len(counts) > len({text for _, text in found.values()}):
        raise ValueError(f"{path} has more labels than texts, so its columns may be swapped; {ADD_HEADER}")
    for line, cells in titles:
        if len(cells) > max(columns) and cells[columns[0]] in counts:
            raise ValueError(f"line {line} of {path} looks like data, but is above the header")
    for line, (label, text) in found.items():
        if not header and line == rows[0][0] and counts[label] == 1:
            raise ValueError(
                f"line {line} of {path} may be a title or a header, since no other row "
                f"has the label {label!r}; {ADD_HEADER}"
            )
        if line == rows[-1][0] and counts[label] == 1 and not any(map(str.isalpha, text)):
            raise ValueError(
                f"line {line} of {path} looks like a total; delete it, or move it up if it is data"
            )
        plain = re.sub(r"\.0*$", "", unicodedata.normalize("NFKC", label).casefold())
        other = spellings.setdefault(plain, label)
        if other != label:
            raise ValueError(
                f"line {line} of {path} has the label {label!r}, and others {other!r}; spell them alike"
            )
        if any(part.partition(separator)[0] in counts for part in text.split("\n")[1:] if separator in part):
            raise ValueError(f"line {line} of {path} opens a quote that takes in the rows below it")
    return list(found.values())


@torch.no_grad()
def accuracy(model: torch.nn.Module, batches: DataLoader) -> float:
    model.eval()
    right = [model(**batch).logits.argmax(1) == batch["labels"] for batch in batches]
    return torch.cat(right).float().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--encoding", help="that of FILE, if it is not Unicode")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--output", type=Path, default="fine-tuned")
    options = parser.parse_args()
    torch.manual_seed(0)
    try:
        examples = read(options.data, options.encoding) if options.data else documentation()
        labels = sorted({label for label, _ in examples})
        print(f"{len(examples)} texts, with the labels {', '.join(map(repr, labels))}")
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
