"""Trains a character model (Conv1d, BatchNorm, LSTM), scores it beside a bigram, and lets it write."""

from __future__ import annotations

import argparse
import math
import sys
from pathlib import Path

import penlight
from penlight._cli import UsageError
from penlight._demo import corpus, training
from penlight._demo.model import CharacterModel
from penlight._demo.text import UnusableText, python_documentation, read_text
from penlight._platform.processes import tolerate_any_text

SAMPLE_CHARACTERS = 400
PROMPT_CHARACTERS = 32


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="penlight demo", description=__doc__)
    parser.add_argument("--text", type=Path, metavar="FILE", help="default: Python's own documentation")
    parser.add_argument("--encoding", metavar="NAME", help="that of FILE, such as cp1252 (default: detected)")
    parser.add_argument("--seconds", type=float, default=50, help="the longest time to train (default: 50)")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)
    if options.encoding and not options.text:
        parser.error("--encoding describes the file of --text")
    if not 0 < options.seconds < math.inf:
        parser.error(f"--seconds must be a positive number, not {options.seconds}")
    if not 0 <= options.seed < 2**63:
        parser.error(f"--seed must be from 0 to 2**63 - 1, not {options.seed}")
    return options


def main(arguments: list[str]) -> int:
    options = _parse(arguments)
    tolerate_any_text(line_buffering=True)
    try:
        text, source = read_text(options.text, options.encoding) if options.text else python_documentation()
    except UnusableText as error:
        raise UsageError(str(error)) from None

    penlight.manual_seed(options.seed)
    data = corpus.Corpus(text)
    model = CharacterModel(len(data.alphabet))
    weights = sum(weight.numel() for weight in model.parameters())
    print(f"Text: {source}; {len(text):,} characters, {len(data.alphabet)} distinct")
    print(f"Model: Conv1d, BatchNorm and LSTM; {weights:,} weights")

    steps = training.train(model, data, options.seconds)
    loss, baseline = training.evaluate(model, data.held_out), data.bigram_loss()
    print(f"\nHeld-out loss after {steps:,} steps, in nats per character (lower is better):")
    print(f"  model            {loss:.3f}")
    print(f"  bigram baseline  {baseline:.3f}")
    if math.isfinite(loss):
        written = model.generate(data.held_out[:PROMPT_CHARACTERS], SAMPLE_CHARACTERS)
        print(f"\nGenerated text:\n{data.decode(written)}")
    if loss < baseline:
        return 0
    print(
        "penlight demo: the model did not beat the baseline; give it more text or --seconds", file=sys.stderr
    )
    return 1
