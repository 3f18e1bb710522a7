"""Utilities. Each submodule loads on first use."""

from typing import Any

from penlight._names.discovery import submodule


def __getattr__(name: str) -> Any:
    if name == "swap_tensors":
        return submodule(__name__, "_swapping").swap_tensors
    return submodule(__name__, name)
