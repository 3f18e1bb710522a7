"""Seeding."""

from __future__ import annotations

from typing import Any

state: dict[str, Any] = {}


def manual_seed(seed: int) -> None:
    """Seeds the random numbers."""
    import numpy

    state["generator"] = numpy.random.default_rng(seed)
