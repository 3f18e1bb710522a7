"""The libraries that PyTorch can compute with. penlight uses none, so their flags change no result."""

from types import ModuleType

from penlight._names.discovery import submodule


def __getattr__(name: str) -> ModuleType:
    return submodule(__name__, name)
