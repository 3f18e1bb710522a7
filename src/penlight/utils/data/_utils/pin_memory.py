"""Moves a batch to memory that the GPU can read directly."""

from __future__ import annotations

import copy
from collections.abc import MutableMapping
from typing import Any


def pin_memory(data: Any, device: Any = None) -> Any:
    """With each part that has a `pin_memory` method pinned."""
    if hasattr(data, "pin_memory"):
        return data.pin_memory()
    if isinstance(data, MutableMapping):
        twin = copy.copy(data)
        twin.update({key: pin_memory(value) for key, value in data.items()})
        return twin
    if isinstance(data, list | tuple):
        return getattr(data, "_make", type(data))(map(pin_memory, data))
    return data
